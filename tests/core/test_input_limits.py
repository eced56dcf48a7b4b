"""YAML, JSON and directory trees that would hang or crash a naive reader."""

import os
import shutil

import onnx
import pytest
from helpers import scan_dataset, write_image, write_yolo
from pydantic import ValidationError

from firemlops import Detector
from firemlops.core.directories import find_files
from firemlops.core.yaml_files import MAX_YAML_BYTES, read_yaml
from firemlops.errors import UserError
from firemlops.inference.cameras import read_zones


def create_alias_chain(first, template, length):
    links = (f"a{n}: &a{n} " + template.replace("*", f"*a{n - 1}") for n in range(1, length))
    return "\n".join([f"a0: &a0 {first}", *links])


MERGE_BOMB = create_alias_chain("{x: 1}", "{<<: [*, *, *, *, *, *, *, *, *]}", 12)
ALIAS_BOMB = create_alias_chain("[0, 0]", "[*, *, *, *, *, *, *, *, *]", 12)
INVALID_YAML = {
    "merge bomb": (MERGE_BOMB, "200,000 values"),
    "alias bomb": (ALIAS_BOMB, "200,000 values"),
    "empty bomb": (create_alias_chain("[]", "[*, *]", 40), "200,000 values"),
    "string bomb": (create_alias_chain("x" * 10_000, "[*, *]", 12), "4 MiB"),
    "alias chain": (create_alias_chain("{x: 1}", "{<<: *}", 2000), "levels of nesting"),
    "self reference": ("a: &a [*a]", "levels of nesting"),
    "self merge": ("a: &a {<<: *a}", "levels of nesting"),
    "sequences": ("[" * 5000, "levels of nesting"),
    "mappings": ("{a: " * 5000, "levels of nesting"),
    "block sequences": ("- " * 5000, "levels of nesting"),
    "size": ("#" * (MAX_YAML_BYTES + 1), "4 MiB"),
    "date": ("a: 2024-13-45", "not valid YAML"),
    "integer": ("a: " + "9" * 5000, "not valid YAML"),
    "boolean": ("a: !!bool x", "not valid YAML"),
    "key": ("{[[1]]: 2}", "not valid YAML"),
    "version": ("%YAML 1.9\n---\na: 1", "not valid YAML"),
}


@pytest.mark.parametrize("name", INVALID_YAML)
def test_invalid_yaml_is_rejected_with_its_cause(name, tmp_path):
    text, message = INVALID_YAML[name]
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UserError, match=rf"a\.yaml: .*{message}"):
        read_yaml(tmp_path / "a.yaml")


def test_the_limits_apply_to_datasets_and_zones(tmp_path):
    (write_yolo(tmp_path, {"train/a.jpg": ""}) / "data.yaml").write_text(MERGE_BOMB)
    with pytest.raises(UserError, match=r"data\.yaml: over the limit"):
        scan_dataset(tmp_path)
    (tmp_path / "zones.yaml").write_text(ALIAS_BOMB + "\ncameras: {a: {zones: *a11}}")
    with pytest.raises(UserError, match=r"zones\.yaml: over the limit"):
        read_zones(tmp_path / "zones.yaml")


def test_ordinary_aliases_and_merges_are_read(tmp_path):
    (tmp_path / "a.yaml").write_text("a: &a {0: x, 1: &n 03}\nb: {<<: *a, 0: y, *n : z}")
    assert read_yaml(tmp_path / "a.yaml") == {"a": {0: "x", 1: 3}, "b": {0: "y", 1: 3, "03": "z"}}


def test_deeply_nested_json_in_a_model_is_rejected():
    graph = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 20]> g (float x) => (float y) {y = Identity(x)}'
    )
    onnx.helper.set_model_props(graph, {"firemlops": "[" * 100_000})
    with pytest.raises(UserError, match="not an ONNX file") as error:
        Detector(graph.SerializeToString())
    assert isinstance(error.value.__cause__, ValidationError)


@pytest.mark.parametrize("directory_count", [2, 3, 12])
def test_directories_that_link_to_each_other_are_rejected(directory_count, tmp_path):
    for index in range(directory_count):
        (tmp_path / str(index)).mkdir()
        for other in range(directory_count):
            (tmp_path / str(index) / f"to{other}").symlink_to(f"../{other}")
    with pytest.raises(UserError, match="links form a cycle"):
        find_files(tmp_path)


def test_links_that_fan_out_without_a_cycle_are_rejected(tmp_path):
    for index in range(30):
        (tmp_path / str(index)).mkdir()
        for name in "ab" if index else "":
            (tmp_path / str(index) / name).symlink_to(f"../{index - 1}")
    with pytest.raises(UserError, match="over the limit of 100 paths"):
        find_files(tmp_path / "29")


@pytest.mark.slow
def test_deep_directories_are_rejected(tmp_path):
    directory = tmp_path
    for _ in range(1500):
        (directory := directory / "a").mkdir()
    try:
        with pytest.raises(UserError, match="over the limit of 100 nested directories"):
            find_files(tmp_path)
    finally:
        shutil.rmtree(tmp_path / "a")


def test_links_are_followed_except_to_an_ancestor(tmp_path):
    write_image(tmp_path / "storage" / "a.jpg", 0)
    (root := tmp_path / "dataset").mkdir()
    targets = {"train": "../storage", "val": "train", "up": "..", "self": ".", "b.jpg": "absent"}
    for name, target in targets.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe.jpg")
    assert find_files(root) == [root / "b.jpg", root / "train/a.jpg", root / "val/a.jpg"]
    (root / "test").symlink_to("unmounted")
    with pytest.raises(UserError, match="test: cannot be read: No such file"):
        find_files(root)
