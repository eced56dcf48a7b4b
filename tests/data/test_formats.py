"""COCO, VOC, CSV and video readers, EXIF orientation, and capture metadata."""

import json
import unicodedata
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import (
    CLASSES,
    scan_dataset,
    write_image,
)
from PIL import Image

from firemlops.core.files import compute_file_sha256
from firemlops.core.images import read_rgb
from firemlops.data.catalog.records import (
    Box,
)
from firemlops.data.formats.capture_metadata import parse_sequence_name
from firemlops.data.importing.samples import ScanOptions
from firemlops.data.importing.scan import open_dataset
from firemlops.errors import UserError

BOX = Box("fire", 16, 12, 48, 36)
HEADING = "filename,width,height,class,xmin,ymin,xmax,ymax"


def write_voc(file, *objects, size=(64, 48), name="stale.jpg"):
    body = "".join(
        f"<object><name>{label}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for label, x1, y1, x2, y2 in objects
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size) if size else ""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"<annotation><filename>{name}</filename>{sides}{body}</annotation>")


def write_coco(file, images, categories):
    """`images` maps each file name to its (category id, bbox) pairs."""
    document = {
        "images": [
            {"id": n, "file_name": f, "width": 64, "height": 48} for n, f in enumerate(images)
        ],
        "annotations": [
            {"id": 10 * n + k, "image_id": n, "category_id": category, "bbox": bbox}
            for n, boxes in enumerate(images.values())
            for k, (category, bbox) in enumerate(boxes)
        ],
        "categories": categories,
    }
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(document), encoding="utf-8-sig")


def get_boxes_by_name(result):
    return {record.name: record.boxes for record in result.records}


@pytest.mark.parametrize(
    ("categories", "used", "only"),
    [
        ([{"id": 0, "name": "Fire"}, {"id": 1, "name": "smoke"}], 0, None),
        (
            [{"id": 90, "name": "fire"}, {"id": 7, "name": "smoke"}, {"id": 8, "name": "x"}],
            90,
            None,
        ),
        (
            [{"id": 0, "name": "smoke"}, {"id": 1, "name": "fire", "supercategory": "smoke"}],
            1,
            ("fire",),
        ),
    ],
)
def test_coco_ids_map_by_name_and_an_unused_parent_is_ignored(categories, used, only, tmp_path):
    write_image(tmp_path / "a.jpg", 0)
    write_coco(tmp_path / "labels.json", {"a.jpg": [(used, [16, 12, 32, 24])]}, categories)
    (record,) = scan_dataset(tmp_path).records
    assert (record.boxes, record.only) == ((BOX,), only)


def test_coco_finds_each_splits_images_and_quarantines_invalid_entries(tmp_path):
    names = ["train2017/a.jpg", "val2017/a.jpg", "val2017/invalid.jpg", "val2017/unlisted.jpg"]
    for seed, name in enumerate([*names, unicodedata.normalize("NFD", "val2017/é.JPG")]):
        write_image(tmp_path / name, seed)
    fire, box = [{"id": 1, "name": "fire"}], (1, [16, 12, 32, 24])
    write_coco(tmp_path / "annotations/instances_train2017.json", {"a.jpg": [box]}, fire)
    val = {
        "a.jpg": [],
        "invalid.jpg": [box, (2, box[1])],
        "missing_image.jpg": [],
        "C:\\data\\é.jpg": [box],
    }
    write_coco(tmp_path / "annotations/instances_val2017.json", val, fire)
    result = scan_dataset(tmp_path)
    assert [(record.split, record.boxes) for record in result.records] == [
        ("train", (BOX,)),
        ("val", ()),
        ("val", (BOX,)),
        ("pool", None),
    ]
    missing_image, invalid = result.quarantined
    assert "val2017.json, image 2: found no image named 'missing_image.jpg'" in missing_image
    assert "val2017.json, annotation 11: no category has the id 2" in invalid


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"images": [', "not valid JSON"),
        ('{"images": [{}], "annotations": []}', "an entry has no 'id'"),
        ('{"images": 3, "annotations": []}', "not valid COCO"),
        ('{"images": [{"id": 1}, {"id": 1, "width": 2}], "annotations": []}', "two images have"),
    ],
)
def test_a_broken_coco_file_is_rejected_by_name(text, cause, tmp_path):
    write_image(tmp_path / "a.jpg", 0)
    (tmp_path / "coco.json").write_text(text)
    with pytest.raises(UserError, match=rf"coco\.json: .*{cause}"):
        scan_dataset(tmp_path)


def test_a_coco_category_without_a_name_makes_no_negative(tmp_path):
    write_image(tmp_path / "a.jpg", 0)
    write_coco(tmp_path / "a.json", {"a.jpg": [(1, [1, 1, 9, 9])]}, [{"id": 1, "name": None}])
    with pytest.raises(UserError, match="annotation 0: the box has no class"):
        scan_dataset(tmp_path)


def test_a_coco_list_of_images_without_annotations_makes_no_negatives(tmp_path):
    write_image(tmp_path / "a.jpg", 0)
    (tmp_path / "info.json").write_text('{"images": [{"id": 1, "file_name": "a.jpg"}]}')
    with pytest.raises(UserError, match="--unlabelled"):
        scan_dataset(tmp_path)


def test_voc_fills_in_a_missing_size_and_quarantines_invalid_files(tmp_path):
    sizes = {"good": (64, 48), "zero": (0, 0), "none": None, "other": (640, 480), "cut": (64, 48)}
    for seed, (name, size) in enumerate(sizes.items()):
        write_image(tmp_path / "JPEGImages" / f"{name}.jpg", seed)
        write_voc(tmp_path / "Annotations" / f"{name}.xml", ("FIRE", *BOX[1:]), size=size)
    (tmp_path / "Annotations/cut.xml").write_text("<annotation><object>")
    (tmp_path / "ImageSets/Main").mkdir(parents=True)
    (tmp_path / "ImageSets/Main/test.txt").write_text("zero\r\n")
    result = scan_dataset(tmp_path)
    assert [record.boxes for record in result.records] == [(BOX,)] * 3
    assert [record.split for record in result.records] == ["pool", "pool", "test"]
    assert result.repairs == {"sizes_filled_in": 2}
    cut, other = result.quarantined
    assert "cut.xml: not valid XML" in cut and "other.xml: is for a 640x480 image" in other


def test_a_voc_label_never_matches_the_same_name_in_another_split(tmp_path):
    for seed, name in enumerate(["train/images/1.jpg", "test/images/1.jpg", "test/images/2.jpg"]):
        write_image(tmp_path / name, seed)
    write_voc(tmp_path / "train/xml/1.xml", BOX)
    write_voc(tmp_path / "test/xml/1.xml")
    write_voc(tmp_path / "train/xml/2.xml", BOX)
    expected = {"train/images/1.jpg": (BOX,), "test/images/1.jpg": (), "test/images/2.jpg": None}
    assert get_boxes_by_name(scan_dataset(tmp_path)) == expected


def test_every_unknown_name_is_given_its_option(tmp_path):
    write_image(tmp_path / "a.jpg", 0)
    write_voc(tmp_path / "a.xml", ("flame", 1, 1, 9, 9), ("street lamp", 1, 1, 9, 9))
    with pytest.raises(
        UserError, match=r"--map 'flame=<.*>' --map 'street lamp=<fire\|smoke\|none>'"
    ):
        scan_dataset(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADING}\na.jpg,64,48,fire,16,12,48,36\nb.jpg,64,48,,,,,\n",
        f'\ufeff{HEADING.upper()}\r\n,,,,,,,\r\n"a.jpg", 64,48,Fire,16.0,12,48,36\r\nb.jpg,,,,,,,',
        "sep=;\nBoxes\nclass;xmin;ymin;xmax;ymax;File Name\n\nfire;16;12;48;36;a.jpg\n;;;;;b.jpg\n",
    ],
)
def test_a_csv_in_any_dialect_gives_the_same_boxes(text, tmp_path):
    for seed, name in enumerate("abc"):
        write_image(tmp_path / f"{name}.jpg", seed)
    (tmp_path / "_annotations.csv").write_bytes(text.encode())
    assert get_boxes_by_name(scan_dataset(tmp_path)) == {
        "a.jpg": (BOX,),
        "b.jpg": (),
        "c.jpg": None,
    }


@pytest.mark.parametrize(
    "row",
    ["fire,16,12,48", "fire,16,5,12,48,36", "fire,x,12,48,36", ",1,1,9,9", "fire,.1,.1,.5,.5"],
)
def test_an_invalid_csv_row_quarantines_its_image(row, tmp_path):
    write_image(tmp_path / "a.jpg", 0), write_image(tmp_path / "b.jpg", 1)
    rows = [f"{name},64,48,fire,16,12,48,36" for name in ("a.jpg", "b.jpg")]
    (tmp_path / "boxes.csv").write_text("\n".join([HEADING, *rows, f"b.jpg,64,48,{row}"]))
    result = scan_dataset(tmp_path)
    assert (
        get_boxes_by_name(result) == {"a.jpg": (BOX,)}
        and "boxes.csv, line 4" in result.quarantined[0]
    )


def find_red_box(pixels):
    x, y, w, h = cv2.boundingRect((pixels[..., 0] > 128).astype(np.uint8))
    return x, y, x + w, y + h


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("frame", ["upright", "stored"])
def test_boxes_cover_their_object_in_all_eight_orientations(frame, suffix, dataset, tmp_path):
    directory = tmp_path / "photos"
    directory.mkdir()
    for orientation in range(1, 9):
        stored = np.full((48, 80, 3), 5 * orientation, np.uint8)
        stored[8:16, 8:32] = (255, 0, 0)
        exif, file = Image.Exif(), directory / f"{orientation}{suffix}"
        exif[0x0112] = orientation
        Image.fromarray(stored).save(file, exif=exif, lossless=True)
        displayed = stored if frame == "stored" else read_rgb(file)
        write_voc(
            file.with_suffix(".xml"),
            ("fire", *find_red_box(displayed)),
            size=displayed.shape[1::-1],
        )

    report = dataset.import_source(directory)
    assert (report.images, report.repairs) == (8, {"turned_upright": 7})
    # Sides that are not swapped cannot show which coordinate frame was used.
    assert [text[0] for text in report.flagged] == ["2", "3", "4"]
    for record in dataset.catalog:
        with Image.open(dataset.root / record.path) as image:
            assert image.getexif().get(0x0112) == (1 if record.name[0] == "1" else None)
            assert image.size == (record.width, record.height)
            assert record.boxes[0][1:] == pytest.approx(find_red_box(np.array(image)), abs=1)
    again = dataset.import_source(directory, label_frame=frame)
    assert (again.images, again.relabelled, again.flagged) == (0, 0, [])


def write_video(file, frames=50):
    file.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(file), cv2.VideoWriter_fourcc(*"MJPG"), 10, (64, 48))
    for number in range(frames):
        writer.write(
            cv2.line(np.zeros((48, 64, 3), np.uint8), (number, 0), (number, 47), (255,) * 3)
        )
    writer.release()
    return file


def test_a_video_gives_pool_frames_with_their_sequence_and_time(tmp_path):
    video = write_video(tmp_path / "탑 3" / "2024-08-01T12-00-00.avi")
    pattern = "{camera}/{time:%Y-%m-%dT%H-%M-%S}"
    frames = scan_dataset(tmp_path, every_seconds=2, pattern=pattern).records
    assert [(frame.seconds, frame.time.second) for frame in frames] == [(0, 0), (2, 2), (4, 4)]
    ((camera, sequence, boxes),) = {(frame.camera, frame.sequence, frame.boxes) for frame in frames}
    assert (camera, boxes) == ("탑 3", None) and video.name in sequence
    assert len(scan_dataset(video).records) == 5


def test_a_videos_boxes_go_to_the_frames_that_they_are_for(dataset, tmp_path):
    write_video(tmp_path / "clips" / "a.avi").with_suffix(".xml").write_text(
        "<opencv_storage><frames><_><frameNumber>10</frameNumber><annotations><_>16 12 32 24</_>"
        "</annotations></_><_><frameNumber>20</frameNumber><annotations/></_></frames>"
        "</opencv_storage>"
    )
    dataset.import_source(tmp_path / "clips")
    frames = sorted(dataset.catalog, key=lambda frame: frame.seconds)
    assert [frame.boxes for frame in frames] == [None, (BOX,), (), None, None]
    assert frames[1].only == ("fire",) and len({frame.group for frame in frames}) == 1
    assert read_rgb(dataset.root / frames[1].path).sum((0, 2)).argmax() == 10


def test_frames_that_another_decoder_stored_are_not_added_again(dataset, tmp_path):
    video = write_video(tmp_path / "a.avi")
    with open_dataset(video, CLASSES, ScanOptions()) as first:
        records = []
        for record in first.records:
            with (file := Path(record.path)).open("ab") as stream:
                stream.write(b"\0")
            records.append(record.model_copy(update={"sha256": compute_file_sha256(file)}))
        dataset.import_scan("a", replace(first, records=records), keep_splits=False)
    report = dataset.import_source(video, "a")
    assert (report.source, report.images, report.duplicates) == ("a", 0, 5)


def test_a_truncated_or_invalid_video_is_reported(tmp_path):
    video = write_video(tmp_path / "cut.avi", frames=120)
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    (tmp_path / "text.mp4").write_text("not a video")
    cut, text = scan_dataset(tmp_path).quarantined
    assert "cut.avi: unreadable after" in cut and "text.mp4: not a video" in text


@pytest.mark.parametrize(
    ("name", "sequence"),
    [
        ("train/images/yard_mp4-23_jpg.rf.ab12.jpg", "yard_mp4"),
        ("Frame_No1050_video_1_jpg.rf.ab12.jpg", "video_1"),
        ("yard_frame_0012.png", "yard"),
        ("images/val/yard/frame0012.png", "yard"),
        ("train/images/frame0012.png", None),
        ("timeframe2.jpg", None),
        ("img_1046_jpg.rf.ab12.jpg", None),
    ],
)
def test_a_frames_name_gives_its_video(name, sequence):
    assert parse_sequence_name(name) == sequence


def test_capture_metadata_comes_from_a_pattern_or_a_table(tmp_path):
    write_image(tmp_path / "north" / "event 7" / "1722513600_a.jpg", 0)
    expected = ("north", "event 7", datetime(2024, 8, 1, 12, tzinfo=UTC))

    def read_capture_metadata(**options):
        (record,) = scan_dataset(tmp_path, unlabelled=True, **options).records
        return record.camera, record.sequence, record.time

    assert read_capture_metadata(pattern="{camera}/{sequence}/{time}_*") == expected
    with pytest.raises(UserError, match=r"_a\.jpg: does not match --pattern"):
        read_capture_metadata(pattern="cam{camera}/*")
    table = tmp_path / "metadata.csv"
    heading = "File_Name;Camera;Sequence;Time\nelsewhere.jpg;x;y;\n1722513600_a.jpg;north;event 7;"
    table.write_text(heading + "2024-08-01 12:00Z")
    assert read_capture_metadata() == expected
    table.write_text(heading + "1/8/2024")
    with pytest.raises(UserError, match=r"metadata\.csv, line 3: the time '1/8/2024'"):
        read_capture_metadata()


@pytest.mark.parametrize("depth", [5_000, 30_000, 1_000_000])
@pytest.mark.parametrize(
    "template",
    [
        '{"images": [{"id": NESTED, "file_name": "a.jpg"}], "annotations": []}',
        '{"images": [], "annotations": [], "categories": [{"id": 1, "name": NESTED}]}',
    ],
)
def test_deeply_nested_json_is_rejected_by_name(template, depth, tmp_path):
    write_image(tmp_path / "a.jpg", 0)
    (tmp_path / "a.json").write_text(template.replace("NESTED", "[" * depth + "]" * depth))
    with pytest.raises(UserError, match=r"a\.json: .*levels of nesting"):
        scan_dataset(tmp_path)


def test_deeply_nested_xml_makes_no_negative(tmp_path):
    write_image(tmp_path / "a.jpg", 0)
    (tmp_path / "a.xml").write_text(f"<annotation>{'<a>' * 5000}{'</a>' * 5000}</annotation>")
    with pytest.raises(UserError, match=r"a\.xml: .*levels of nesting"):
        scan_dataset(tmp_path)
