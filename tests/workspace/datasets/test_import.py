"""Adding, listing, removing and exporting sources, with the real DVC."""

import shutil
import subprocess
import sys

import pytest
from helpers import (
    build_bare_environment,
    import_source,
    read_file_tree,
    run_firemlops_json,
    run_script,
    write_yolo,
)
from pycocotools.coco import COCO

from firemlops.core.files import compute_file_sha256
from firemlops.data.catalog.records import LABELLED_SPLITS, Box
from firemlops.errors import UserError
from firemlops.workspace import Workspace, versioning
from firemlops.workspace.datasets.catalog import load_catalog
from firemlops.workspace.datasets.export import export_dataset
from firemlops.workspace.datasets.ingest import recover_sources, remove_source
from firemlops.workspace.datasets.pointers import list_source_directories
from firemlops.workspace.git import commit_all
from firemlops.workspace.scaffold import create_workspace

pytestmark = pytest.mark.slow

FIRE = "0 0.5 0.5 0.5 0.5"


def run_dvc(workspace, *arguments):
    result = run_script("dvc", *arguments, cwd=workspace.root)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_import_copies_and_tracks_and_a_repeat_adds_nothing(workspace, tmp_path):
    directory = write_yolo(tmp_path / "mine", {"train/a.jpg": FIRE, "val/b.jpg": "", "c.jpg": None})
    before, report = read_file_tree(directory), import_source(workspace, directory, "mine")
    assert (report.images, report.boxes, report.negatives, report.unlabelled) == (3, 1, 1, 1)
    stored = read_file_tree(workspace.sources)
    for name in ("mine", "other"):
        again = import_source(workspace, directory, name)
        assert (again.images, again.duplicates) == (0, 3)
    assert (read_file_tree(directory), read_file_tree(workspace.sources)) == (before, stored)

    shutil.rmtree(workspace.sources / "mine")
    with pytest.raises(UserError, match="dvc pull"):
        load_catalog(workspace)


KILLED_IMPORT = """
import os, signal, sys
from firemlops.cli.app import main
step = sys.argv.pop(1)
def kill(frame, event, argument):
    if event == "call" and frame.f_code.co_name == step:
        os.kill(os.getpid(), signal.SIGKILL)
sys.setprofile(kill)
main()
"""


@pytest.mark.parametrize("name", ["source", "second"])
@pytest.mark.parametrize(
    ("step", "expected_count"), [("write_rows", 1), ("publish_source", 3), ("add_outs", 3)]
)
def test_a_killed_import_leaves_all_of_it_or_none(name, step, expected_count, workspace, tmp_path):
    import_source(workspace, write_yolo(tmp_path / "set", {"a.jpg": FIRE}))
    directory = write_yolo(tmp_path / "set", dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], FIRE))
    command = [sys.executable, "-c", KILLED_IMPORT, step, "import", directory, "--name", name]
    result = subprocess.run(command, cwd=workspace.root, env=build_bare_environment())
    assert result.returncode == -9
    assert len(load_catalog(workspace)) in (1, 3)

    recover_sources(workspace)  # as the next import or nightly run does
    stored = set(workspace.sources.rglob("*.jpg"))
    assert stored == {workspace.root / record.path for record in load_catalog(workspace)}
    assert len(stored) == expected_count
    pointers = list(workspace.sources.glob("*.dvc"))
    assert len(pointers) == len(list_source_directories(workspace))
    assert run_dvc(workspace, "status", "--json", *pointers).strip() == "{}"
    assert import_source(workspace, directory, name).images == 3 - expected_count


def test_sources_are_listed_and_removed(workspace, tmp_path):
    import_source(workspace, write_yolo(tmp_path / "a", {"train/a.jpg": FIRE}, "[fire]"), "flames")
    import_source(workspace, write_yolo(tmp_path / "b", {"b.png": None}), "sky", negatives=True)
    listed = run_firemlops_json("-C", workspace.root, "sources")["sources"]
    assert [(s["name"], s["images"], s["only"]) for s in listed] == [
        ("flames", 1, ["fire"]),
        ("sky", 1, None),
    ]
    with pytest.raises(UserError, match="There are: flames, sky"):
        remove_source(workspace, "..")
    run_firemlops_json("-C", workspace.root, "remove", "flames")
    assert [record.source for record in load_catalog(workspace)] == ["sky"]
    assert {path.name for path in workspace.sources.iterdir()} == {".gitignore", "sky", "sky.dvc"}


def test_a_fresh_clone_is_restored_completely_and_a_label_edit_uploads_no_image(
    workspace, scenes, tmp_path
):
    directory, remote = shutil.copytree(scenes, tmp_path / "set"), tmp_path / "remote"
    import_source(workspace, directory, keep_splits=False)
    run_dvc(workspace, "remote", "add", "--default", "store", remote)
    run_dvc(workspace, "push")
    pushed = read_file_tree(remote)
    next((directory / "labels" / "val").iterdir()).write_text(FIRE)
    assert import_source(workspace, directory).relabelled == 1
    run_dvc(workspace, "push")
    assert (
        len(read_file_tree(remote).keys() - pushed.keys()) == 2
    )  # the manifest and the directory listing
    assert len(list(workspace.root.glob("data/**/*.dvc"))) == 1

    commit_all(workspace, "Add data")
    clone = Workspace(tmp_path / "clone")
    subprocess.run(["git", "clone", "--quiet", workspace.root, clone.root], check=True)
    versioning.pull_data(clone)
    records = load_catalog(clone)
    assert records == load_catalog(workspace)
    assert all(compute_file_sha256(clone.root / record.path) == record.sha256 for record in records)

    # The clone recomputes the embeddings of test, since it has none of the original's caches.
    test_record = next(record for record in records if record.split == "test")
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy" / "x.jpg").write_bytes((clone.root / test_record.path).read_bytes() + b"\0")
    assert import_source(clone, tmp_path / "copy", "copy", unlabelled=True).splits == {"held": 1}


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_an_export_imports_as_the_same_dataset(format, workspace, scenes, tmp_path):
    import_source(workspace, scenes)
    import_source(workspace, write_yolo(tmp_path / "flames", {"val/a.jpg": ""}, "[fire]"), "flames")
    export_dataset(workspace, tmp_path / "out", format, folds=3)
    other = create_workspace(tmp_path / "other", "demo")
    if format == "coco":
        images = COCO(tmp_path / "out" / "val.json").imgs.values()
        assert ("flames", "a.jpg") in {(image["source"], image["source_name"]) for image in images}
        for file in (tmp_path / "out").glob("fold*"):
            file.unlink()
    assert import_source(other, tmp_path / "out").problems == []

    def describe_dataset(target):
        used = [record for record in load_catalog(target) if record.split in LABELLED_SPLITS]
        return [
            (r.sha256, r.split, r.only, [Box(b[0], *map(round, b[1:])) for b in r.boxes])
            for r in used
        ]

    assert describe_dataset(other) == describe_dataset(workspace)
    with pytest.raises(UserError, match="not an empty directory"):
        export_dataset(workspace, tmp_path / "out", format, None)
