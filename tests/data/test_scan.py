"""The YOLO reader, class mapping, quarantine and zip files."""

import struct
import zipfile
import zlib

import pytest
from helpers import CLASSES, scan_dataset, write_image, write_yolo
from hypothesis import given
from hypothesis import strategies as st

from firemlops.data.catalog.records import (
    Box,
)
from firemlops.data.formats import archive
from firemlops.data.formats.yolo import read_labels
from firemlops.data.importing.box_placement import convert_boxes
from firemlops.data.importing.image_metadata import ImageMetadata
from firemlops.errors import UserError

ROW = "0 0.5 0.5 0.5 0.5"
BOX = Box("fire", 16, 12, 48, 36)


@pytest.mark.parametrize(
    "text",
    [
        ROW,
        f"\ufeff{ROW}\r\n\r\n",
        f"\n  {ROW}  \n{ROW}\n",
        "0.0\t5e-1\t.5\t0.5\t0.5",
        "0 0.25 0.25 0.75 0.25 0.5 0.75",
    ],
)
def test_a_label_file_in_any_notation_gives_the_same_box(text, tmp_path):
    assert scan_dataset(write_yolo(tmp_path, {"train/a.jpg": text})).records[0].boxes == (BOX,)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 0,5 0,5 0,5 0,5", "expected numbers"),
        ("0 0.5 0.5 0.5", "expected a class and 4 numbers"),
        ("0 0.5 0.5 0.5 0.5 0.9", "expected a class and 4 numbers"),
        ("7 0.5 0.5 0.5 0.5", "class 7"),
        ("0 32 24 10 10", "outside the image"),
        ("0 nan 0.5 0.5 0.5", "expected numbers"),
        ("0 0.5 0.5 0 0.5", "no area"),
    ],
)
def test_an_invalid_row_quarantines_its_image_and_never_makes_a_negative(row, cause, tmp_path):
    result = scan_dataset(
        write_yolo(tmp_path, {"train/good.jpg": ROW, "train/bad.jpg": f"{ROW}\n{row}"})
    )
    assert [record.name for record in result.records] == ["images/train/good.jpg"]
    (problem,) = result.quarantined
    assert "bad.txt, line 2" in problem and cause in problem


def test_an_empty_label_file_is_a_negative_and_a_missing_one_is_not(tmp_path):
    result = scan_dataset(write_yolo(tmp_path, {"val/a.JPG": "", "val/b.png": None}))
    empty, missing = result.records
    assert result.missing_labels == ["images/val/b.png"]
    assert (empty.boxes, empty.split) == ((), "val")
    assert (missing.boxes, missing.split) == (None, "pool")


def test_damaged_and_huge_images_are_quarantined(tmp_path):
    write_yolo(tmp_path, dict.fromkeys(["ok.jpg", "cut.jpg", "empty.jpg", "huge.png"], ROW))
    cut, huge = tmp_path / "images/cut.jpg", tmp_path / "images/huge.png"
    cut.write_bytes(cut.read_bytes()[:-200])
    (tmp_path / "images/empty.jpg").write_bytes(b"")
    png = huge.read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + png[24:29]
    huge.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    result = scan_dataset(tmp_path)
    assert len(result.records) == 1
    cut_problem, empty_problem, huge_problem = sorted(result.quarantined)
    assert "cut.jpg: not a complete" in cut_problem
    assert "empty.jpg: not a complete" in empty_problem
    assert "huge.png: over the limit" in huge_problem


def test_classes_are_matched_by_name_in_any_case(tmp_path):
    write_yolo(tmp_path, {"a.jpg": ROW, "b.jpg": "2 0.5 0.5 1 1"}, "[Smoke, FIRE, default]")
    with pytest.raises(UserError, match=r"--map 'default=<fire\|smoke\|none>'"):
        scan_dataset(tmp_path)
    smoke, dropped = scan_dataset(tmp_path, renames={"default": "none"}).records
    assert [box.label for box in smoke.boxes] == ["smoke"]
    assert dropped.boxes == ()


def test_a_dataset_without_names_is_rejected_until_it_is_given_them(tmp_path):
    write_yolo(tmp_path, {"a.jpg": ROW}, names=None)
    with pytest.raises(UserError, match="--classes"):
        scan_dataset(tmp_path)
    assert (
        scan_dataset(tmp_path, class_names=["smoke", "fire"]).records[0].boxes[0].label == "smoke"
    )


def test_the_yaml_decides_splits_and_its_download_field_is_never_run(tmp_path):
    write_yolo(tmp_path, {"day1/a.jpg": ROW, "day2/b.jpg": ROW, "train/c.jpg": ROW})
    (tmp_path / "hard.txt").write_text("./images/train/c.jpg\n")
    (tmp_path / "data.yaml").write_text(
        "names: {0: fire}\ntrain: images/day1\nval: [images/day2]\ntest: hard.txt\n"
        f"download: touch {tmp_path}/marker\n"
    )
    assert [record.split for record in scan_dataset(tmp_path).records] == ["train", "val", "test"]
    assert not (tmp_path / "marker").exists()


def test_labels_beside_their_images_are_found_from_any_directory(tmp_path):
    write_image(tmp_path / "valid" / "a.jpg", 0).with_suffix(".txt").write_text(ROW)
    (tmp_path / "classes.txt").write_text("fire\n")
    (record,) = scan_dataset(tmp_path).records
    assert (record.boxes, record.split) == ((BOX,), "val")


@given(st.text(" \t\r\n0123456789.-einfa,", max_size=40) | st.binary(max_size=20))
def test_any_label_file_gives_boxes_inside_the_image_or_a_message(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "label.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    try:
        boxes, _ = convert_boxes(
            read_labels(path, CLASSES),
            ImageMetadata(path, "", 64, 48),
            "upright",
            {c: c for c in CLASSES},
        )
    except UserError as error:
        assert str(path) in str(error)
    else:
        assert all(0 <= b.x1 < b.x2 <= 64 and 0 <= b.y1 < b.y2 <= 48 for b in boxes)


def test_a_polygon_and_a_box_in_one_file_are_two_boxes(tmp_path):
    write_yolo(tmp_path, {"a.jpg": f"1 0 0 0.5 0 0.25 0.5\n{ROW}"})
    assert scan_dataset(tmp_path).records[0].boxes == (BOX, Box("smoke", 0, 0, 32, 24))


def test_slight_overshoot_is_clipped_and_counted(tmp_path):
    result = scan_dataset(
        write_yolo(tmp_path, {"a.jpg": "0 0.76 0.5 0.52 0.5", "b.jpg": "0 .5 .5 1 1"})
    )
    assert result.records[0].boxes == (Box("fire", 32, 12, 64, 36),)
    assert result.repairs == {"boxes_clipped": 1}


def test_too_many_boxes_quarantine_the_image(tmp_path):
    (problem,) = scan_dataset(
        write_yolo(tmp_path, {"a.jpg": ROW, "b.jpg": f"{ROW}\n" * 1001})
    ).quarantined
    assert "b.txt, line 1001: over the limit" in problem


def test_extensions_match_in_any_case_and_every_other_file_is_listed(tmp_path):
    write_yolo(tmp_path, {"a.JPG": ROW, "b.Png": ROW})
    for name in ("images/c.heic", "labels/orphan.txt", "clip.mp4"):
        (tmp_path / name).write_text(ROW)
    result = scan_dataset(tmp_path)
    assert [record.boxes for record in result.records] == [(BOX,), (BOX,)]
    assert result.skipped == ["clip.mp4", "images/c.heic", "labels/orphan.txt"]


def test_each_labelimg_directory_has_its_own_class_order(tmp_path):
    for directory, names in {"monday": "fire\nsmoke", "tuesday": "smoke\r\nfire\r\n"}.items():
        write_image(tmp_path / directory / "a.jpg", 0).with_suffix(".txt").write_text(ROW)
        (tmp_path / directory / "classes.txt").write_text(names)
    assert [record.boxes[0].label for record in scan_dataset(tmp_path).records] == ["fire", "smoke"]


def test_a_roboflow_export_reads_after_a_rename_and_from_any_directory(tmp_path, monkeypatch):
    for seed, split in enumerate(("train", "valid")):
        write_image(tmp_path / "renamed" / split / "images" / "a_jpg.rf.1.jpg", seed)
        (tmp_path / "renamed" / split / "labels").mkdir()
        (tmp_path / "renamed" / split / "labels" / "a_jpg.rf.1.txt").write_text(ROW)
    (tmp_path / "renamed" / "data.yaml").write_text(
        "train: first-name/train/images\nval: ../valid/images\ntest: ../test/images\nnames: [Fire]"
    )
    monkeypatch.chdir(tmp_path / "renamed" / "valid")
    records = scan_dataset(type(tmp_path)("..")).records
    assert [(record.split, record.boxes) for record in records] == [
        ("train", (BOX,)),
        ("val", (BOX,)),
    ]


@pytest.mark.parametrize(
    ("names", "options", "only"),
    [
        ("[fire, smoke]", {}, None),
        ("[fire]", {}, ("fire",)),
        ("[fire]", {"only": ["Fire", "smoke"]}, None),
        ("[fire, smoke]", {"only": ["fire"]}, ("fire",)),
        ("[fire, smoke]", {"renames": {"smoke": "none"}}, ("fire",)),
    ],
)
def test_a_source_labels_the_classes_that_it_names_or_declares(names, options, only, tmp_path):
    write_yolo(tmp_path, {"a.jpg": ROW, "b.jpg": ""}, names)
    assert [record.only for record in scan_dataset(tmp_path, **options).records] == [only, only]


def test_negatives_keep_their_tag_and_one_with_boxes_is_rejected(tmp_path):
    write_yolo(tmp_path, {"a.jpg": None, "b.jpg": "7 0.5 0.5 0.1 0.1"}, names=None)
    result = scan_dataset(tmp_path, negatives=True, capture_metadata={"tag": "cloud"})
    assert [(record.boxes, record.tag, record.only) for record in result.records] == [
        ((), "cloud", None)
    ]
    assert "b.txt: has labels" in result.quarantined[0]


def write_zip(file, entries):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as target:
        for name, content in entries.items():
            target.writestr(name, content)
    return file


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_a_zip_reads_as_its_directory_does(separator, tmp_path):
    directory = write_yolo(tmp_path / "set", {"val/불.jpg": ROW, "val/bad.jpg": "0 1"})
    files = (file for file in directory.rglob("*") if file.is_file())
    entries = {separator.join(f.relative_to(tmp_path).parts): f.read_bytes() for f in files}
    result = scan_dataset(write_zip(tmp_path / "a.ZIP", entries | {"__MACOSX/set/x.jpg": "junk"}))
    assert [(record.split, record.boxes) for record in result.records] == [("val", (BOX,))]
    assert result.quarantined[0].startswith(f"{tmp_path}/a.ZIP/set/labels/val/bad.txt, line 1")


@pytest.mark.parametrize("name", ["../../escaped.jpg", "a\\..\\..\\escaped.jpg", "{}/escaped.jpg"])
def test_a_zip_entry_cannot_leave_its_directory(name, tmp_path):
    file = write_zip(tmp_path / "a.zip", {name.format(tmp_path): "x"})
    with pytest.raises(UserError, match=r"a\.zip: the entry .* leads outside"):
        archive.unpack_archive(file, tmp_path / "deep" / "target")
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "MAX_ENTRIES", "_RATIO_FROM_BYTES"])
def test_a_zip_past_a_limit_is_rejected_before_it_is_unpacked(limit, tmp_path, monkeypatch):
    file = write_zip(tmp_path / "a.zip", {"a.bmp": bytes(2**20), "b.bmp": bytes(2**20)})
    monkeypatch.setattr(archive, limit, 1)
    with pytest.raises(UserError, match=r"a\.zip: over the limit"):
        archive.unpack_archive(file, tmp_path / "target")
    assert not (tmp_path / "target").exists()


def test_a_truncated_zip_gets_a_message(tmp_path):
    file = write_zip(tmp_path / "a.zip", {"a.jpg": "x"})
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(UserError, match=r"a\.zip: cannot be unpacked"):
        scan_dataset(file)


@pytest.mark.parametrize("name", ["a/" * 1500 + "a.jpg", "a" * 300 + ".jpg"], ids=["deep", "long"])
def test_a_zip_entry_with_an_impossible_path_gets_a_message(name, tmp_path):
    with pytest.raises(UserError, match=r"a\.zip: .*(levels of directories|name too long)"):
        scan_dataset(write_zip(tmp_path / "a.zip", {name: "x"}))
