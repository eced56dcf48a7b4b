import numpy as np
import pytest
from helpers import build_detections, build_record

from firemlops.evaluation.matching import match_detections
from firemlops.evaluation.metrics import score_slices
from firemlops.evaluation.paired import compute_paired_differences
from firemlops.evaluation.settings import GateSettings
from firemlops.evaluation.slices import OVERALL_SLICE, Slice


def score_negatives(alarm_flags, frames_per_group=1, tag_count=1):
    """Score a model that raises a false alarm on each image whose flag is true."""
    results = []
    for index, has_alarm in enumerate(alarm_flags):
        group, tag = str(index // frames_per_group), f"t{index % tag_count}"
        detections = build_detections(*[("fire", 0.9, 0, 0, 9, 9)] * int(has_alarm))
        results.append(match_detections(build_record(str(index), group=group, tag=tag), detections))
    return score_slices(results, {"fire": 0.5}, 0.005)


def find_regressed_slices(candidate, champion):
    differences = compute_paired_differences(candidate, champion, GateSettings())
    return {each.data_slice for each in differences if each.is_significant_regression}


def test_pairing_detects_a_regression_inside_overlapping_intervals():
    worse, better = (score_negatives(np.arange(200) < count) for count in (108, 100))
    assert worse[OVERALL_SLICE].summarise()["false_alarm_rate_low"] < 0.5
    assert OVERALL_SLICE in find_regressed_slices(worse, better)
    assert find_regressed_slices(better, worse) == find_regressed_slices(worse, worse) == set()


def test_the_same_regression_within_one_group_is_not_significant():
    worse, better = (score_negatives(np.arange(200) < count, 10) for count in (108, 100))
    assert find_regressed_slices(worse, better) == set()


@pytest.mark.parametrize("options", [{"tag_count": 11}, {"frames_per_group": 50}])
def test_a_slice_with_too_little_support_or_too_few_groups_is_not_tested(options):
    worse, better = (score_negatives([flag] * 200, **options) for flag in (True, False))
    regressed = find_regressed_slices(worse, better)
    assert OVERALL_SLICE in regressed and Slice("tag", "t0") not in regressed


@pytest.mark.slow
def test_many_slices_do_not_make_equal_models_fail():
    """Tested separately at 95%, 20 slices would fail about two comparisons in three."""
    random = np.random.default_rng(0)
    models = [score_negatives(random.random(800) < 0.3, tag_count=20) for _ in range(12)]
    pairs = [(first, second) for first in models for second in models if first is not second]
    assert np.mean([bool(find_regressed_slices(*pair) - {OVERALL_SLICE}) for pair in pairs]) < 0.15
