"""Stored records and verdicts, and the catalog that is built from them."""

import json

import pytest
from helpers import (
    CLASSES,
    build_record,
)

from firemlops.data.catalog.builder import build_catalog, build_snapshot
from firemlops.data.catalog.records import (
    Box,
    read_rows,
    write_rows,
)
from firemlops.data.catalog.summary import summarize_sources
from firemlops.data.catalog.verdicts import ReviewAnnotation
from firemlops.errors import UserError

FIRE, SMOKE = Box("fire", 1, 2, 30, 40), Box("smoke", 5, 5, 60, 60)
ROW = {
    "sha256": "a",
    "boxes": [],
    "synced_by": "ann",
    "synced_at": "2026-01-01T00:00:00Z",
    "model_version": 1,
}


@pytest.mark.parametrize(
    ("reviewed_labels", "current_boxes", "expected"),
    [
        ((FIRE, SMOKE), (SMOKE, FIRE), True),
        ((FIRE,), (FIRE._replace(x1=1.01),), True),
        ("unlabelled", None, True),
        ((), (), True),
        ((), (FIRE,), False),
        ((FIRE, SMOKE), (FIRE,), False),
        ((FIRE,), (FIRE._replace(x1=3),), False),
        ((FIRE,), (FIRE._replace(label="smoke"),), False),
        ("unlabelled", (), False),
        ((), None, False),
    ],
)
def test_a_verdict_applies_only_to_the_labels_it_was_given_on(
    tmp_path, reviewed_labels, current_boxes, expected
):
    write_rows(tmp_path / "v.jsonl", [ReviewAnnotation(**ROW, imported_labels=reviewed_labels)])
    (verdict,) = read_rows(tmp_path / "v.jsonl", ReviewAnnotation)
    assert verdict.applies_to(build_record(boxes=current_boxes)) is expected


def build_verdict(**fields):
    return ReviewAnnotation(**ROW | fields)


def test_a_format_2_verdict_applies_to_any_labels(tmp_path):
    (tmp_path / "v.jsonl").write_text(json.dumps(ROW | {"format": 2}))
    (verdict,) = read_rows(tmp_path / "v.jsonl", ReviewAnnotation)
    assert verdict.applies_to(build_record(boxes=[FIRE]))
    assert verdict.classes is None


@pytest.mark.parametrize("version", [1, 4])
@pytest.mark.parametrize("row", [build_record(), build_verdict()], ids=["record", "verdict"])
def test_an_unsupported_format_is_reported_before_other_errors(row, version, tmp_path):
    document = {"unknown_field": 0} | row.model_dump(mode="json") | {"format": version}
    (tmp_path / "rows.jsonl").write_text(json.dumps(document))
    with pytest.raises(UserError, match=rf"rows\.jsonl, line 1: format: .* 2 and 3, not {version}"):
        read_rows(tmp_path / "rows.jsonl", type(row))


def test_the_catalog_is_sorted_and_prefers_the_labelled_record_of_an_image():
    frame, labelled = build_record("b", None, "pool"), build_record("b", [FIRE], "train")
    expected = [build_record("a"), labelled]
    assert build_catalog([frame, labelled, build_record("a"), frame], {}, CLASSES) == expected


def test_joins_merge_groups_transitively_and_hold_their_pool_frames():
    records = [
        build_record("a", None, "pool"),
        build_record("b", None, "pool", joins=("a",)),
        build_record("c", split="test", joins=("b",)),
        build_record("d", None, "pool"),
    ]
    catalog = build_catalog(records, {"a": build_verdict()}, CLASSES)
    expected = [("a", "held"), ("a", "held"), ("a", "test"), ("d", "pool")]
    assert [(record.group, record.split) for record in catalog] == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ("train", (FIRE,), True)),
        ({"predicted": [FIRE]}, ("train", (FIRE,), False)),
        ({"complete": False}, ("pool", None, False)),
        ({"imported_labels": [SMOKE]}, ("pool", None, False)),
    ],
)
def test_only_a_complete_and_applicable_verdict_moves_a_pool_frame_to_train(fields, expected):
    verdict = build_verdict(**{"boxes": [FIRE], "predicted": []} | fields)
    (record,) = build_catalog([build_record("a", None, "pool")], {"a": verdict}, CLASSES)
    assert (record.split, record.boxes, record.hard) == expected


@pytest.mark.parametrize(
    ("boxes", "expected_only"), [([], ("fire",)), ([SMOKE], ("fire", "smoke"))]
)
def test_a_verdict_labels_another_class_only_by_boxing_it(boxes, expected_only):
    verdicts = {"a": build_verdict(boxes=boxes)}
    (record,) = build_catalog([build_record(only=("fire",))], verdicts, CLASSES)
    assert record.only == expected_only


def test_an_image_is_unlabelled_for_a_class_that_was_added_later():
    records = [build_record("a", classes=("fire",)), build_record("b", classes=CLASSES)]
    assert [record.only for record in build_catalog(records, {}, CLASSES)] == [("fire",), None]


def test_a_snapshot_omits_verdicts_on_other_labels_or_absent_images():
    records = [build_record("a", [FIRE]), build_record("b", [FIRE])]
    verdicts = {
        "a": build_verdict(imported_labels=[FIRE]),
        "b": build_verdict(sha256="b", imported_labels=[SMOKE]),
        "c": build_verdict(sha256="c"),
    }
    snapshot = build_snapshot(records, verdicts, CLASSES)
    assert list(snapshot.verdicts) == ["a"] and list(snapshot.imported.values()) == records
    assert [record.boxes for record in snapshot.catalog.values()] == [(), (FIRE,)]


def test_a_sources_summary_counts_reviewed_labels():
    imported = [build_record("a", None, "pool"), build_record("b", [FIRE, SMOKE], group="a")]
    catalog = build_catalog(imported, {"a": build_verdict(cause="fog")}, CLASSES)
    (summary,) = summarize_sources(imported, catalog)
    assert [summary[key] for key in ("images", "boxes", "negatives", "groups")] == [2, 2, 1, 1]
    assert (summary["splits"], summary["tags"]) == ({"held": 1, "test": 1}, {"fog": 1})
