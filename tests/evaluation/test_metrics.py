from itertools import product

import cv2
import numpy as np
import pytest
import toy
from helpers import CLASSES, build_detections, build_record, draw_test_image, run_firemlops_json
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.stats import binomtest

from firemlops.evaluation.curves import PrecisionRecallCurve, Ranking
from firemlops.evaluation.lighting import classify_lighting
from firemlops.evaluation.matching import get_alarm_mask, get_missed_box_mask, match_detections
from firemlops.evaluation.metrics import score_slices, summarise_scores
from firemlops.evaluation.thresholds import choose_thresholds

THRESHOLDS = {"fire": 0.5, "smoke": 0.5}
LARGE, TINY, DISJOINT = (10, 10, 60, 60), (100, 10, 105, 15), (150, 50, 190, 90)


def build_result(name, boxes, *rows, lighting="bright", **fields):
    return match_detections(build_record(name, boxes, **fields), build_detections(*rows), lighting)


def compute_metrics(results, thresholds=THRESHOLDS, small_area=0.005):
    return summarise_scores(score_slices(results, thresholds, small_area))


EXAMPLE_RESULTS = [
    build_result("hit", [("fire", *LARGE)], ("fire", 0.9, *LARGE), ("fire", 0.8, *LARGE)),
    build_result("tiny", [("fire", *TINY)], ("fire", 0.4, *TINY)),
    build_result("wrong class", [("smoke", *LARGE)], ("fire", 0.95, *LARGE)),
    build_result("lamp", [], ("fire", 0.6, *DISJOINT)),
    build_result("clear", []),
]


def test_each_metric_on_a_worked_example():
    metrics = compute_metrics(EXAMPLE_RESULTS, THRESHOLDS, small_area=0.005)
    expected = {
        "precision": 1 / 4,
        "recall": 1 / 3,
        "f1": 2 / 7,
        "image_f1": 2 / 3,
        "image_precision": 2 / 3,
        "image_recall": 2 / 3,
        "false_alarm_rate": 1 / 2,
        "small_miss_rate": 1,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_a_metric_without_support_is_not_measured():
    metrics = compute_metrics([EXAMPLE_RESULTS[-1]], THRESHOLDS, small_area=0.005)
    assert [metrics[name] for name in ("ap50", "ap50_low", "f1", "small_miss_rate")] == [None] * 4
    assert (
        compute_metrics(EXAMPLE_RESULTS[:1], THRESHOLDS, small_area=0.005)["false_alarm_rate"]
        is None
    )


def test_the_threshold_falls_between_the_last_true_positive_and_the_false_alarms():
    thresholds = choose_thresholds([EXAMPLE_RESULTS[0], EXAMPLE_RESULTS[3]], CLASSES, None)
    assert thresholds == pytest.approx({"fire": 0.85, "smoke": 0.5})


@pytest.mark.slow
@given(st.integers(0, 1000), st.sampled_from([0, 0.1, 0.25, 0.5, 1]), st.sampled_from([1, 2]))
@settings(max_examples=30)
def test_thresholds_maximise_recall_within_the_false_alarm_budget(seed, budget, classes):
    random, labels, results = np.random.default_rng(seed), CLASSES[:classes], []
    for index in range(40):
        rows = [(label, random.integers(1, 20) / 20, *LARGE) for label in labels]
        results.append(
            build_result(str(index), [(random.choice(labels), *LARGE)] * (index % 2), *rows)
        )

    def measure_thresholds(thresholds):
        alarmed = [get_alarm_mask(r, thresholds).any() for r in results if not r.record.boxes]
        return np.mean(alarmed), sum((~get_missed_box_mask(r, thresholds)).sum() for r in results)

    thresholds = choose_thresholds(results, labels, budget)
    rate, matches = measure_thresholds(thresholds)
    assert rate <= budget
    for label, other in product(labels, np.arange(1, 20) / 20):
        other_rate, other_matches = measure_thresholds(thresholds | {label: other})
        assert other_rate > budget or other_matches <= matches


def test_slices_count_their_own_support():
    extra = build_result("glow", [], ("smoke", 0.6, *LARGE), lighting="dark", tag="lamp")
    slices = compute_metrics([*EXAMPLE_RESULTS, extra])["slices"]
    assert {kind: list(summaries) for kind, summaries in slices.items()} == {
        "class": CLASSES,
        "size": ["small", "medium", "large"],
        "source": ["source"],
        "tag": ["lamp"],
        "light": ["bright", "dark", "monochrome"],
    }
    fire, smoke = slices["class"].values()
    assert (fire["recall"], fire["precision"], fire["false_alarm_rate"]) == (1 / 2, 1 / 4, 1 / 3)
    assert (smoke["recall"], smoke["counts"]["boxes"]) == (0, 1)
    sizes = [(each["recall"], each["counts"]["boxes"]) for each in slices["size"].values()]
    assert sizes == [(0, 1), (None, 0), (1 / 2, 2)]
    assert (slices["tag"]["lamp"]["false_alarm_rate"], slices["tag"]["lamp"]["ap50"]) == (1, None)
    assert slices["light"]["bright"]["ap50"] == compute_metrics(EXAMPLE_RESULTS)["ap50"]
    assert {v for k, v in slices["light"]["monochrome"].items() if k != "counts"} == {None}


def test_lighting_is_classified_as_bright_dark_or_monochrome():
    day = draw_test_image(0)
    night, flame = day // 6, np.zeros_like(day)
    flame[100:116, 100:116] = (255, 120, 0)
    infrared = cv2.imdecode(cv2.imencode(".jpg", day[..., [1, 1, 1]])[1], cv2.IMREAD_COLOR)
    expected = ["bright", "dark", "dark", "monochrome"]
    assert list(map(classify_lighting, (day, night, flame, infrared))) == expected


def test_an_interval_widens_when_the_images_are_in_few_groups():
    def compute_interval_width(frames_per_group):
        results = [
            build_result(
                str(n), [], *[("fire", 0.9, *LARGE)] * (n < 50), group=str(n // frames_per_group)
            )
            for n in range(100)
        ]
        metrics = compute_metrics(results)
        return metrics["false_alarm_rate_high"] - metrics["false_alarm_rate_low"]

    assert compute_interval_width(1) == pytest.approx(2 * 1.96 * 0.05, abs=0.02)
    assert compute_interval_width(10) == pytest.approx(2 * 1.96 * 0.05 * 10**0.5, abs=0.05)


def create_negatives(alarm_count, image_count, frames_per_group=1, **fields):
    alarm = ("fire", 0.9, *LARGE)
    return [
        build_result(
            str(n), [], *[alarm] * (n < alarm_count), group=str(n // frames_per_group), **fields
        )
        for n in range(image_count)
    ]


def get_interval(metrics, name):
    return metrics[f"{name}_low"], metrics[f"{name}_high"]


@pytest.mark.parametrize("image_count", [15, 200])
@pytest.mark.parametrize("index", [0, 1, 2, -3, -2, -1])
def test_an_interval_near_0_or_1_agrees_with_clopper_pearson(index, image_count):
    alarm_count = range(image_count + 1)[index]
    metrics = compute_metrics(create_negatives(alarm_count, image_count, tag="lamp"))
    expected = binomtest(alarm_count, image_count).proportion_ci()
    for scores in (metrics, metrics["slices"]["tag"]["lamp"]):
        actual = get_interval(scores, "false_alarm_rate")
        assert actual == pytest.approx(expected, abs=0.6 / image_count)
        assert 0 <= actual[0] <= alarm_count / image_count <= actual[1] <= 1


def test_the_bound_of_no_false_alarms_counts_groups_and_rises_with_each_alarm():
    highs = [
        compute_metrics(create_negatives(n, 150, 10))["false_alarm_rate_high"] for n in (0, 1, 5)
    ]
    assert highs[0] == pytest.approx(0.218, abs=0.001) and highs == sorted(highs)


def test_no_metric_of_a_perfect_detector_has_an_interval_of_zero_width():
    results = [
        build_result(f"{day}-{hour}", boxes, *[("fire", 0.9, *TINY)] * len(boxes), **fields)
        for day in range(10)
        for hour, boxes in enumerate([[], [("fire", *TINY)]])
        for fields in [{"group": str(day), "sequence": str(day), "seconds": 3600 * hour}]
    ]
    metrics = compute_metrics(results)
    for name in ("ap", "ap50", "f1", "precision", "recall", "image_f1", "event_recall"):
        assert get_interval(metrics, name) == pytest.approx((0.025**0.1, 1), abs=0.001)
    assert get_interval(metrics, "small_miss_rate") == pytest.approx((0, 0.308), abs=0.001)
    assert metrics["false_alarms_per_day_high"] == pytest.approx(3.689 / (10 / 24), rel=0.001)
    assert metrics["frames_to_alarm_high"] > 0


def test_the_interval_of_precision_counts_only_the_groups_with_detections():
    fire = ("fire", *LARGE)
    results = [build_result(str(n), [fire], *[("fire", 0.9, *LARGE)] * (n < 2)) for n in range(50)]
    assert get_interval(compute_metrics(results), "precision") == pytest.approx(
        (0.158, 1), abs=0.002
    )


@pytest.mark.slow
def test_evaluate_groups_the_near_duplicates_of_an_external_dataset(tmp_path):
    (directory := tmp_path / "dataset" / "test").mkdir(parents=True)
    (directory / "classes.txt").write_text("fire\nsmoke\n")
    for seed, brightness in product(range(12), range(3)):
        file = directory / f"{'abcdefghijkl'[seed]}{'xyz'[brightness]}.png"
        cv2.imwrite(file, draw_test_image(seed).clip(max=250) + brightness)
        file.with_suffix(".txt").touch()
    model = toy.ToyDetector(min_fire_level=2, min_lamp_level=2).save(tmp_path / "model.onnx")
    metrics = run_firemlops_json("evaluate", model, "--data", tmp_path / "dataset")
    assert (metrics["counts"]["negatives"], metrics["false_alarm_rate"]) == (36, 0)
    assert metrics["false_alarm_rate_high"] >= binomtest(0, 12).proportion_ci().high - 0.001


def test_events_on_a_worked_example():
    """F is a fire and . is none; `a` is an alarm that overlaps the fire, and `x` is not on it."""
    truth, alarmed = "....FFFF..FF....", "aa.a.xaa...x..a."
    rows_by_symbol = {
        "a": [("fire", 0.9, 20, 20, 30, 30)],
        "x": [("fire", 0.9, *DISJOINT)],
        ".": [],
    }
    results = [
        build_result(
            str(n),
            [("fire", *LARGE)] * (label == "F"),
            *rows_by_symbol[symbol],
            sequence="yard",
            seconds=s,
        )
        for n, (label, symbol) in enumerate(zip(truth, alarmed, strict=True))
        for s in [3600 * (n + 1000 * (n > 12))]  # hourly, with a long pause
    ]
    metrics = compute_metrics([*results[::-1], *EXAMPLE_RESULTS])
    assert (metrics["counts"]["events"], metrics["counts"]["timed_negatives"]) == (2, 10)
    assert (metrics["event_recall"], metrics["frames_to_alarm"]) == (0.5, 2)
    assert metrics["false_alarms_per_day"] == pytest.approx(3 / (10 / 24))
    assert compute_metrics(EXAMPLE_RESULTS)["event_recall"] is None


def create_random_results(seed):
    random = np.random.default_rng(seed)
    results = []
    for index in range(40):
        corners = random.uniform(0, 50, (random.integers(5), 2))
        boxes = [(random.choice(CLASSES), *c, *(c + random.uniform(15, 50, 2))) for c in corners]
        rows = [
            (box[0] if random.random() < 0.8 else "fire", random.random(), *noisy)
            for box in boxes
            for noisy in box[1:] + random.uniform(-6, 6, (random.integers(4), 4))
        ]
        results.append(build_result(str(index), boxes, *rows, ("smoke", random.random(), *LARGE)))
    return results


@pytest.mark.parametrize("seed", range(5))
def test_ap_agrees_with_pycocotools(seed):
    def build_coco_entry(image, label, x1, y1, x2, y2):
        box = [x1, y1, x2 - x1, y2 - y1]
        return {"image_id": image, "category_id": CLASSES.index(label), "bbox": box, "area": 1}

    results, truth = create_random_results(seed), COCO()
    labelled = [build_coco_entry(i, *box) for i, r in enumerate(results) for box in r.record.boxes]
    truth.dataset = {
        "images": [{"id": index} for index in range(len(results))],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [e | {"id": n, "iscrowd": 0} for n, e in enumerate(labelled, start=1)],
    }
    truth.createIndex()
    predicted = [
        build_coco_entry(index, label, *xyxy) | {"score": confidence}
        for index, detections in enumerate(r.detections for r in results)
        for label, confidence, xyxy in zip(
            detections.labels, detections.scores, detections.xyxy, strict=True
        )
    ]
    reference = COCOeval(truth, truth.loadRes(predicted), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()

    metrics = compute_metrics(results, THRESHOLDS, small_area=0.005)
    assert [metrics["ap"], metrics["ap50"]] == pytest.approx(reference.stats[:2], abs=1e-6)
    assert metrics["ap50_low"] < metrics["ap50"] < metrics["ap50_high"]


def test_weighting_an_image_equals_repeating_it():
    results = create_random_results(0)
    weights = np.random.default_rng(0).integers(3, size=len(results))
    repeated = [r for r, times in zip(results, weights, strict=True) for _ in range(times)]
    expected = Ranking.from_results("fire", repeated).compute_precisions()
    curve = PrecisionRecallCurve(Ranking.from_results("fire", results), 0, np.arange(len(results)))
    actual = curve.compute_precisions(np.stack([0 * weights, weights], 1))[1]
    assert actual == pytest.approx(expected)


def test_a_fire_only_image_is_never_scored_as_free_of_smoke():
    fire, smoke = ("fire", 0, 0, 50, 50), ("smoke", 0.9, 60, 0, 90, 50)
    results = [
        build_result("a", [fire], ("fire", 0.9, *fire[1:]), smoke, only=("fire",)),
        build_result("b", [], smoke, only=("fire",)),
        build_result("c", [("smoke", *smoke[2:])], ("smoke", 0.6, *smoke[2:])),
    ]
    metrics = compute_metrics(results, {"fire": 0.5, "smoke": 0.5}, 0.005)
    assert (metrics["ap50"], metrics["precision"], metrics["image_f1"]) == (1, 1, 1)
    assert (metrics["false_alarm_rate"], metrics["counts"]["negatives"]) == (None, 0)
