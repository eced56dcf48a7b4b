import pytest
from helpers import build_record

from firemlops.evaluation.gate import find_gate_violations, find_leaked_images
from firemlops.evaluation.paired import Difference
from firemlops.evaluation.settings import GateSettings
from firemlops.evaluation.slices import OVERALL_SLICE, Slice

COUNTS = {"boxes": 200, "positives": 100, "negatives": 100, "small_boxes": 30}
SETUP = {"hardware": "a CPU", "provider": "CPU", "threads": 2, "imgsz": 320}
PASSING = {
    "ap50": 0.6,
    "ap": 0.3,
    "f1": 0.6,
    "recall": 0.6,
    "image_recall": 0.9,
    "fps": 100,
    "fps_one_thread": 100,
    "size_mb": 5,
    "false_alarm_rate": 0.05,
    "small_miss_rate": 0.4,
    "counts": COUNTS,
    "setup": SETUP,
}


def list_messages(candidate, champion=None, **rules):
    violations = find_gate_violations(candidate, champion, GateSettings(**rules))
    return [violation.message for violation in violations]


def test_a_valid_candidate_passes_alone_and_against_its_equal():
    assert list_messages(PASSING) == list_messages(PASSING, PASSING) == []


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"f1": 0.1}, "f1 is 0.100, under 0.35 (gate.floors.f1)"),
        ({"ap": 0.1}, "gate.floors.ap"),
        ({"fps": 3}, "gate.floors.fps"),
        ({"false_alarm_rate": 0.5}, "gate.ceilings.false_alarm_rate"),
        ({"small_miss_rate": 0.95}, "gate.ceilings.small_miss_rate"),
        ({"ap50": float("nan")}, "ap50 is gated but was not measured (gate.floors.ap50, "),
        ({"fps": float("inf")}, "fps is gated but was not measured"),
        ({"image_recall": None}, "image_recall is gated but was not measured (gate.guarded)"),
        ({"counts": COUNTS | {"negatives": 3}}, "rests on 3 negatives"),
        ({"counts": COUNTS | {"small_boxes": 19}}, "small_miss_rate rests on 19 small boxes"),
    ],
)
def test_one_failure_blocks_and_is_named(change, expected):
    (message,) = list_messages(PASSING | change)
    assert expected in message


def test_missing_metrics_block():
    assert len(list_messages({})) == len(list_messages({}, PASSING)) - 1 == 8


def test_any_metric_takes_a_limit_and_none_drops_one():
    assert list_messages(PASSING, ceilings={"size_mb": 4}) == [
        "size_mb is 5.0, over 4 (gate.ceilings.size_mb)"
    ]
    assert "rests on 0 events" in list_messages(PASSING, floors={"event_recall": 0.9})[0]
    assert list_messages(PASSING | {"fps": 1}, floors={"fps": "none"}) == []


@pytest.mark.parametrize(
    ("candidate", "champion", "expected"),
    [
        ({"ap50": 0.599}, {}, "gate.max_loss.ap50"),
        ({"f1": 0.9, "false_alarm_rate": 0.1}, {}, "gate.max_loss.false_alarm_rate"),
        ({}, {"f1": None}, "gate.max_loss.f1"),
        ({}, {"image_recall": None}, "gate.guarded"),
        (
            {"fps_one_thread": 79},
            {},
            "fps_one_thread is 79.0 against the champion's 100, slower by more than 20%",
        ),
        ({"fps_one_thread": 900}, {"setup": SETUP | {"threads": 1}}, "cannot be compared"),
        ({"setup": SETUP | {"provider": "CUDA"}}, {}, "cannot be compared"),
        ({"setup": {}}, {"setup": {}}, "cannot be compared"),
    ],
)
def test_a_regression_against_the_champion_blocks(candidate, champion, expected):
    (message,) = list_messages(PASSING | candidate, PASSING | champion)
    assert expected in message


def test_a_regression_is_reported_once_per_metric_and_once_per_slice():
    dark, small = Slice("light", "dark"), Slice("size", "small")
    differences = [
        Difference(dark, "recall", 0.1, 0.6, 0.1),  # omitted, because recall also fails overall
        Difference(dark, "f1", 0.2, 0.6, 0.1),
        Difference(dark, "ap50", 0.2, 0.6, 0.1),  # omitted, because `dark` is already reported
        Difference(small, "false_alarm_rate", 0.1, 0.6, 0.1),  # an improvement
        Difference(OVERALL_SLICE, "ap", 0.25, 0.3, 0.1),  # within the margin
        Difference(OVERALL_SLICE, "recall", 0.4, 0.6, 0.1),
    ]
    values = "against the champion's 0.600, worse by more than the 0.100 that chance explains"
    assert find_gate_violations(PASSING, PASSING, GateSettings(), differences) == [
        ("recall", f"recall is 0.400 {values} (gate.guarded)"),
        (None, f"for light 'dark', f1 is 0.200 {values} (gate.slices)"),
    ]


def test_a_trained_image_leaks_only_if_its_group_has_a_test_image():
    catalog = [
        build_record("test", group="shared"),
        build_record("leaked", split="held", group="shared"),
        build_record("train", split="train"),
    ]
    assert find_leaked_images({"leaked", "train"}, catalog) == [catalog[1]]
