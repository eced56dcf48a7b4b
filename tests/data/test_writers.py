"""The COCO and YOLO writers, checked by importing what they write."""

from datetime import UTC, datetime

import pytest
from helpers import CLASSES, build_record, write_yolo

from firemlops.data.catalog.records import Box
from firemlops.data.formats.writers import write_dataset
from firemlops.data.splits.assignment import assign_folds
from firemlops.errors import UserError

FIRE = "0 0.5 0.5 0.5 0.5"


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_a_plain_import_of_an_export_keeps_splits_and_metadata(format, dataset, tmp_path):
    names = [f"{split}/{n}.jpg" for n, split in enumerate(["train"] * 4 + ["val", "test"] * 2)]
    directory = write_yolo(tmp_path / "set", dict.fromkeys(names, FIRE))
    rows = [f'{name},탑,v{min(n, 6)},2024-08-01T12:00Z,dusk,"1,5"' for n, name in enumerate(names)]
    header = "file_name,camera,sequence,time,tag,Wind speed"
    (directory / "metadata.csv").write_text("\n".join([header, *rows]))
    assert "Wind speed" in dataset.import_source(directory).warnings[0]
    fold_by_group = assign_folds([r for r in dataset.catalog if r.split != "test"], 2, 0.005)
    write_dataset(dataset.catalog, dataset.root, tmp_path / "out", format, CLASSES, fold_by_group)
    other = type(dataset)(tmp_path / "other")
    assert other.import_source(tmp_path / "out", keep_splits=False).problems == []

    fields = {"sha256", "split", "group", "boxes", "camera", "sequence", "time", "tag", "metadata"}
    expected, actual = (
        [record.model_dump(include=fields) for record in each.catalog] for each in (dataset, other)
    )
    assert actual == expected
    assert actual[0]["metadata"] == (("Wind speed", "1,5"),)
    assert actual[0]["time"] == datetime(2024, 8, 1, 12, tzinfo=UTC)
    assert actual[0]["boxes"] == (Box("fire", 16, 12, 48, 36),)


@pytest.mark.parametrize(
    ("label", "message"), [("spark", "boxes of 'spark'"), ("fire", "not an empty directory")]
)
def test_an_unknown_class_or_a_non_empty_directory_writes_nothing(label, message, tmp_path):
    (tmp_path / "notes.txt").touch()
    directory = tmp_path if label == "fire" else tmp_path / "out"
    with pytest.raises(UserError, match=message):
        write_dataset(
            [build_record("a", [(label, 0, 0, 9, 9)])], tmp_path, directory, "coco", CLASSES, {}
        )
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
