"""A source's identity, version and splits across branches, removal and repeated imports."""

import json
import subprocess
import time

import cv2
import pytest
from helpers import (
    draw_test_image,
    import_source,
    run_script,
    write_image,
    write_yolo,
)

from firemlops.data.catalog.verdicts import ReviewAnnotation, append_verdicts
from firemlops.errors import UserError
from firemlops.workspace import Workspace, versioning
from firemlops.workspace.datasets.catalog import load_catalog
from firemlops.workspace.datasets.ingest import recover_sources, remove_source
from firemlops.workspace.datasets.manifests import find_classes_at_import
from firemlops.workspace.datasets.pointers import list_source_directories
from firemlops.workspace.git import commit_all, run_git
from firemlops.workspace.scaffold import change_params

pytestmark = pytest.mark.slow

FIRE, SMOKE = "0 0.5 0.5 0.5 0.5", "1 0.5 0.5 0.5 0.5"
THREE_CLASSES = ["fire", "smoke", "spark"]


def write_images(directory, seeds_by_name):
    for name, seed in seeds_by_name.items():
        write_image(directory / name, seed)
    return directory


def get_field(workspace, field):
    return {record.name: getattr(record, field) for record in load_catalog(workspace)}


def get_labels(workspace):
    return [[box.label for box in record.boxes] for record in load_catalog(workspace)]


def append_verdict(workspace, record, boxes=(), **fields):
    stamp = {"synced_by": "", "synced_at": 0, "model_version": 1}
    append_verdicts(
        workspace.verdicts, [ReviewAnnotation(sha256=record.sha256, boxes=boxes, **stamp, **fields)]
    )


def downgrade_to_format_2(workspace, name):
    directory = workspace.sources / name
    rows = [json.loads(line) for line in (directory / "images.jsonl").read_text().splitlines()]
    for row in rows:
        del row["classes"], row["metadata"]
    text = "".join(json.dumps(row | {"format": 2}) + "\n" for row in rows)
    (directory / "images.jsonl").write_text(text)
    (directory / "source.json").unlink()
    versioning.track_directory(workspace, directory)


def import_on_branch(workspace, directory, name):
    run_git(workspace, "switch", "--create", "trial")
    import_source(workspace, directory, name, negatives=True)
    commit_all(workspace, "Import on a branch")
    run_git(workspace, "switch", "-")


def test_another_branchs_source_is_not_used_or_mixed_into_an_import(workspace, tmp_path):
    import_on_branch(workspace, write_images(tmp_path / "a", {"a.jpg": 0, "b.jpg": 1}), "site")
    assert run_script("dvc", "checkout", "--allow-missing", cwd=workspace.root).returncode == 0
    assert load_catalog(workspace) == list_source_directories(workspace) == []

    second = write_images(tmp_path / "b", {"b.jpg": 1, "c.jpg": 2})
    assert import_source(workspace, second, "site", negatives=True).images == 2
    paths = {workspace.root / record.path for record in load_catalog(workspace)}
    assert set(workspace.sources.rglob("*.jpg")) == paths and len(paths) == 2
    assert len(list(workspace.state.glob("orphaned-sources/*/images/*.jpg"))) == 2


@pytest.mark.parametrize("has_external_cache", [False, True])
def test_another_version_of_a_source_is_refused_until_it_is_restored(
    has_external_cache, workspace, tmp_path
):
    if has_external_cache:
        with (workspace.root / ".dvc" / "config").open("a") as config:
            config.write(f"[cache]\n    dir = {tmp_path / 'cache'}\n")
    directory = write_images(tmp_path / "set", {"a.jpg": 0})
    import_source(workspace, directory, "site", negatives=True)
    commit_all(workspace, "Import")
    import_on_branch(workspace, write_images(directory, {"b.jpg": 1}), "site")
    with pytest.raises(UserError, match=r"another version.*dvc checkout"):
        load_catalog(workspace)
    recover_sources(workspace)  # as a nightly run or an import does
    assert list(get_field(workspace, "split")) == ["a.jpg"]
    assert run_git(workspace, "status", "--short") == ""


def test_a_removed_sources_splits_are_restored_in_a_clone(workspace, tmp_path):
    names = [f"{split}/{n}.jpg" for n, split in enumerate(["train"] * 3 + ["val", "test"])]
    directory = write_images(tmp_path / "set", {name: n for n, name in enumerate(names)})
    import_source(workspace, directory, negatives=True)
    expected = {record.sha256: record.split for record in load_catalog(workspace)}
    with (workspace.root / ".dvc" / "config").open("a") as config:
        config.write(f"    remote = store\n['remote \"store\"']\n    url = {tmp_path / 'store'}\n")
    remove_source(workspace, "source")
    assert load_catalog(workspace) == []
    commit_all(workspace, "Remove")
    versioning.push_data(workspace)
    run_git(workspace, "clone", str(workspace.root), str(tmp_path / "clone"))
    clone = Workspace(tmp_path / "clone")

    # A mirrored copy of a removed train image has another hash, but the same scene.
    (tmp_path / "copy" / "test").mkdir(parents=True)
    cv2.imwrite(tmp_path / "copy/test/x.jpg", cv2.resize(draw_test_image(0), (64, 48))[:, ::-1])
    assert import_source(clone, tmp_path / "copy", "copy", negatives=True).splits == {"held": 1}
    swapped = write_images(tmp_path / "swapped", {f"test/{n}.jpg": n for n in range(5)})
    assert "5 images" in import_source(clone, swapped, "other", negatives=True).warnings[0]
    assert {r.sha256: r.split for r in load_catalog(clone) if r.source == "other"} == expected


def test_a_reviewed_frame_of_a_removed_source_never_enters_test(workspace, tmp_path):
    import_source(workspace, write_images(tmp_path / "pool", {"a.jpg": 0}), unlabelled=True)
    append_verdict(workspace, *load_catalog(workspace))
    remove_source(workspace, "source")
    labelled = write_yolo(tmp_path / "set", {"test/a.jpg": FIRE})
    assert import_source(workspace, labelled).splits == {"train": 1}


def test_importing_again_after_remove_repairs_a_sequence_that_leaks(workspace, tmp_path):
    directory = write_images(tmp_path / "set", {"train/v/a.jpg": 0, "test/v/b.jpg": 1})
    import_source(workspace, directory, negatives=True)
    remove_source(workspace, "source")
    import_source(workspace, directory, negatives=True, pattern="{sequence}/*")
    assert get_field(workspace, "split") == {"train/v/a.jpg": "train", "test/v/b.jpg": "held"}


def test_remove_keeps_the_images_that_another_source_also_supplied(workspace, tmp_path):
    import_source(
        workspace, write_yolo(tmp_path / "a", {"val/a.jpg": FIRE, "test/b.jpg": FIRE}), "a"
    )
    second = write_yolo(tmp_path / "b", {"x.jpg": FIRE, "y.jpg": None, "train/z.jpg": SMOKE})
    assert import_source(workspace, second, "b").duplicates == 2
    remove_source(workspace, "a")
    catalog = sorted(load_catalog(workspace), key=lambda record: record.name)
    assert [(r.name, r.source, r.split, r.boxes is None) for r in catalog] == [
        ("images/train/z.jpg", "b", "train", False),
        ("images/x.jpg", "b", "val", False),
        ("images/y.jpg", "b", "held", True),
    ]
    assert all((workspace.root / record.path).exists() for record in catalog)


@pytest.mark.parametrize("is_format_2", [False, True])
def test_datasets_with_one_directory_name_are_separate_sources(is_format_2, workspace, tmp_path):
    first = write_yolo(tmp_path / "vendor_a" / "dataset", {"a.jpg": FIRE, "b.jpg": FIRE})
    second = write_yolo(tmp_path / "vendor_c" / "dataset", {"a.jpg": "", "c.png": SMOKE})
    import_source(workspace, first, None)
    if is_format_2:
        downgrade_to_format_2(workspace, "dataset")
    for _ in range(2):
        report = import_source(workspace, second, None)
        assert (report.source, report.relabelled, report.quarantined) == ("vendor_c-dataset", 0, 1)
    remove_source(workspace, "vendor_c-dataset")
    assert get_labels(workspace) == [["fire"], ["fire"]]
    report = import_source(workspace, write_yolo(first, {"a.jpg": SMOKE}), None)
    assert (report.source, report.relabelled) == ("dataset", 1)


@pytest.mark.parametrize("is_format_2", [False, True])
def test_a_source_keeps_its_only_option(is_format_2, workspace, tmp_path):
    import_source(workspace, write_yolo(tmp_path / "set", {"a.jpg": ""}), only=["fire"])
    if is_format_2:
        downgrade_to_format_2(workspace, "source")
    report = import_source(workspace, write_yolo(tmp_path / "set", {"a.jpg": "", "b.jpg": FIRE}))
    assert (report.images, report.relabelled) == (1, 0)
    import_source(workspace, write_yolo(tmp_path / "more", {"c.png": ""}))
    assert set(get_field(workspace, "only").values()) == {("fire",)}
    assert import_source(workspace, tmp_path / "set", only=["fire", "smoke"]).relabelled == 2
    assert import_source(workspace, tmp_path / "set").relabelled == 0


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ("[fire]", {"only": ["fire", "smoke"]}),
        ("[fire, smoke]", {"class_names": ["smoke", "fire"]}),
        ("[fire, smoke]", {"renames": {"fire": "smoke"}}),
    ],
)
def test_a_dataset_is_read_again_with_its_label_options(names, options, workspace, tmp_path):
    directory = write_yolo(tmp_path / "set", {"a.jpg": FIRE}, names)
    import_source(workspace, directory, **options)
    before = load_catalog(workspace)
    assert "earlier import" in import_source(workspace, directory).warnings[0]
    assert load_catalog(workspace) == before


@pytest.mark.parametrize("stored_as", ["format 3", "format 2", "format 2, committed"])
def test_older_images_are_not_labelled_for_an_added_class(stored_as, workspace, tmp_path):
    directory = write_yolo(tmp_path / "set", {"a.jpg": FIRE, "b.jpg": "", "c.jpg": None})
    import_source(workspace, directory)
    if stored_as != "format 3":
        downgrade_to_format_2(workspace, "source")
    assert set(get_field(workspace, "only").values()) == {None}
    if stored_as.endswith("committed"):
        commit_all(workspace, "Import")
    append_verdict(workspace, next(r for r in load_catalog(workspace) if r.boxes is None))
    change_params(workspace, {"classes": THREE_CLASSES})
    if stored_as.endswith("committed"):
        commit_all(workspace, "Add a class")
    find_classes_at_import.cache_clear()  # as in a new process
    assert list(get_field(workspace, "only").values()) == [("fire", "smoke")] * 3

    import_source(workspace, write_yolo(tmp_path / "new", {"d.png": ""}, "[fire, smoke, spark]"))
    assert [r.name for r in load_catalog(workspace) if r.only is None] == ["images/d.png"]
    assert import_source(workspace, directory, only=THREE_CLASSES).relabelled == 2
    assert [r.name for r in load_catalog(workspace) if r.only] == ["images/c.jpg"]


def test_a_reviewed_frame_is_labelled_for_the_classes_of_its_verdict(workspace, tmp_path):
    import_source(
        workspace, write_images(tmp_path / "set", {"a.jpg": 0, "b.jpg": 1}), unlabelled=True
    )
    early, late = load_catalog(workspace)
    append_verdict(workspace, early, classes=("fire", "smoke"))
    change_params(workspace, {"classes": THREE_CLASSES})
    append_verdict(workspace, late, classes=THREE_CLASSES)
    assert [record.only for record in load_catalog(workspace)] == [("fire", "smoke"), None]


def test_a_stale_git_lock_is_cleared_and_a_live_one_changes_nothing(workspace, tmp_path):
    directory, lock = (
        write_yolo(tmp_path / "set", {"a.jpg": FIRE}),
        workspace.root / ".git/index.lock",
    )
    lock.touch()
    assert import_source(workspace, directory).images == 1
    # It holds the index lock until its standard input closes.
    command = ["git", "update-index", "--stdin"]
    with subprocess.Popen(command, cwd=workspace.root, stdin=subprocess.PIPE) as process:
        while process.poll() is None and not lock.exists():
            time.sleep(0.01)
        with pytest.raises(UserError, match=r"index\.lock"):
            remove_source(workspace, "source")
        assert lock.exists() and len(load_catalog(workspace)) == 1
    lock.touch()
    remove_source(workspace, "source")
    assert load_catalog(workspace) == []


def test_a_format_2_manifest_queries_git_once(workspace, tmp_path, monkeypatch):
    import_source(workspace, write_yolo(tmp_path / "set", {"a.jpg": FIRE}))
    downgrade_to_format_2(workspace, "source")
    commit_all(workspace, "Import")
    expected = load_catalog(workspace)
    monkeypatch.setenv("PATH", str(tmp_path))  # git can no longer be started
    assert load_catalog(Workspace(workspace.root)) == expected
