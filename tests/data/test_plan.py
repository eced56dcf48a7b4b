"""What an import adds, updates or quarantines, given the data that is already stored."""

import shutil

import pytest
from helpers import get_public_data_path, write_image, write_yolo

from firemlops.data.catalog.verdicts import get_imported_labels
from firemlops.data.importing.source_settings import sanitize_source_name
from firemlops.errors import UserError

FIRE, SMOKE, TIGHTER_FIRE = "0 0.5 0.5 0.5 0.5", "1 0.5 0.5 0.5 0.5", "0 0.5 0.5 0.4 0.4"


def write_images(directory, seeds_by_name):
    for name, seed in seeds_by_name.items():
        write_image(directory / name, seed)
    return directory


def get_labels(dataset):
    return [[box.label for box in record.boxes] for record in dataset.catalog]


def test_a_corrected_label_is_stored_and_its_image_stays_in_its_split(dataset, tmp_path):
    dataset.import_source(write_yolo(tmp_path / "old", {"test/a.jpg": FIRE}))
    corrected = write_yolo(tmp_path / "new", {"train/a.jpg": SMOKE})
    assert "with other labels" in dataset.import_source(corrected, "another").problems[0]
    assert dataset.import_source(corrected).relabelled == 1
    (record,) = dataset.catalog
    assert (record.split, record.boxes[0].label) == ("test", "smoke")


@pytest.mark.parametrize(
    ("second", "expected_splits"), [("0 0.52 0.5 0.5 0.5", ["test"]), ("", [])]
)
def test_of_identical_files_test_is_kept_unless_their_labels_conflict(
    second, expected_splits, dataset, tmp_path
):
    write_yolo(tmp_path / "set", {"train/a.jpg": FIRE})
    report = dataset.import_source(write_yolo(tmp_path / "set", {"test/b.jpg": second}))
    assert [record.split for record in dataset.catalog] == expected_splits
    assert report.quarantined == (0 if expected_splits else 2)


def test_sources_with_opposite_class_orders_merge_by_name(dataset, tmp_path):
    dataset.import_source(write_yolo(tmp_path / "a", {"train/a.jpg": FIRE}), "a")
    dataset.import_source(write_yolo(tmp_path / "b", {"train/b.png": SMOKE}, "[Smoke, Fire]"), "b")
    assert [record.boxes[0].label for record in dataset.catalog] == ["fire", "fire"]


@pytest.mark.parametrize("name", ["a-pool", "b-labelled"])
def test_labels_for_a_pool_frame_replace_it(name, dataset, tmp_path):
    directory = write_yolo(tmp_path / "set", {"train/a.jpg": FIRE})
    dataset.import_source(directory, "a-pool", unlabelled=True)
    dataset.import_source(directory, name)
    assert [record.split for record in dataset.catalog] == ["train"]


def test_a_truncated_image_is_quarantined_under_its_own_name(dataset, tmp_path):
    truncated = (
        write_yolo(tmp_path / "set", {"a.jpg": FIRE, "truncated.jpg": FIRE})
        / "images"
        / "truncated.jpg"
    )
    truncated.write_bytes(truncated.read_bytes()[:-200])
    report = dataset.import_source(tmp_path / "set")
    assert report.images == 1 and report.problems[0].startswith(f"{truncated}: not a complete")


def test_a_source_name_cannot_leave_its_directory():
    assert sanitize_source_name("../../etc x") == "etc-x"
    with pytest.raises(UserError, match="--name"):
        sanitize_source_name("..")


@pytest.mark.parametrize("corrected", [TIGHTER_FIRE, SMOKE, ""])
def test_other_labels_under_a_new_name_are_reported_with_the_fix(corrected, dataset, tmp_path):
    dataset.import_source(write_yolo(tmp_path / "v1", {"a.jpg": FIRE}), "v1")
    report = dataset.import_source(write_yolo(tmp_path / "v2", {"a.jpg": corrected}), "v2")
    assert report.duplicates == 0 and "--name v1" in report.problems[0]
    assert dataset.import_source(tmp_path / "v2", "v1").relabelled == 1


@pytest.mark.parametrize("first_label", [FIRE, None])
@pytest.mark.parametrize("records_labels", [True, False])
def test_a_correction_overrides_an_earlier_verdict_or_is_reported_as_overridden(
    first_label, records_labels, dataset, tmp_path
):
    directory = write_yolo(tmp_path / "set", {"a.jpg": first_label})
    dataset.import_source(directory, unlabelled=first_label is None)
    (record,) = dataset.imported
    reviewed_labels = get_imported_labels(record) if records_labels else None
    dataset.add_verdict(record, imported_labels=reviewed_labels)
    assert get_labels(dataset) == [[]]
    report = dataset.import_source(write_yolo(directory, {"a.jpg": SMOKE}))
    expected = (1, 0, [["smoke"]]) if records_labels else (0, 1, [[]])
    actual = (report.images + report.relabelled, len(report.overridden), get_labels(dataset))
    assert actual == expected and report.duplicates == 0


@pytest.mark.parametrize("path", ["set/test", "set/test/north", "test.zip", "links/test"])
def test_the_given_path_can_name_the_split(path, dataset, tmp_path):
    write_images(tmp_path / "set", {f"test/north/{n}.jpg": n for n in range(4)})
    (tmp_path / "set" / "train").mkdir()
    shutil.make_archive(tmp_path / "test", "zip", tmp_path / "set" / "test")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/test").symlink_to(shutil.copytree(tmp_path / "set/test", tmp_path / "x"))
    assert dataset.import_source(tmp_path / path, negatives=True).splits == {"test": 4}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("exports/fire-8", {"renames": {"default": "none"}}, (70, 65, 10, {})),
        ("exports/video-frames", {}, (120, 483, 0, {})),
        ("exports/rotated-copies", {}, (51, 107, 0, {})),
        ("exports/dfire-sample", {"class_names": ["smoke", "fire"]}, (20, 2, 18, {})),
        ("exports/csv-fire-only", {}, (40, 52, 0, {"fire": 40})),
        ("towers", {}, (617, 617, 0, {"smoke": 617})),
        ("frames", {"unlabelled": True}, (500, 0, 0, {})),
        ("video", {}, (30, 121, 0, {"fire": 30})),
    ],
)
def test_public_datasets_import_completely(name, options, expected, dataset):
    report = dataset.import_source(get_public_data_path(name), keep_splits=False, **options)
    assert (report.images, report.boxes, report.negatives, report.partly_labelled) == expected
    assert report.problems == [] and report.missing_labels == []
