"""Tests a candidate for significant regressions, with a paired bootstrap over image groups."""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from firemlops.evaluation.metrics import MIN_GROUP_COUNT, Scores
from firemlops.evaluation.settings import GateSettings, LowerIsBetter
from firemlops.evaluation.slices import OVERALL_SLICE, Slice
from firemlops.evaluation.support import SUPPORT_KIND_BY_METRIC

EPSILON = 1e-9


class Difference(NamedTuple):
    data_slice: Slice
    metric: str
    candidate_value: float
    champion_value: float
    significance_margin: float  # the largest degradation that sampling error explains

    @property
    def is_significant_regression(self) -> bool:
        degradation = compute_degradation(self.metric, self.candidate_value, self.champion_value)
        return degradation > self.significance_margin + EPSILON

    def to_document(self) -> dict[str, Any]:
        """Return an entry of `differences` in comparison.json, with that format's keys."""
        values = (vars(self.data_slice), *self[1:], self.is_significant_regression)
        keys = ("part", "metric", "ours", "theirs", "chance", "real_loss")
        return dict(zip(keys, values, strict=True))


def compute_degradation[T: (float, np.ndarray)](metric: str, candidate: T, champion: T) -> T:
    """Return how much worse `candidate` is than `champion`; negative if it is better."""
    return candidate - champion if metric in get_args(LowerIsBetter) else champion - candidate


def compute_paired_differences(
    candidate: Scores, champion: Scores, gate: GateSettings
) -> list[Difference]:
    """Test each guarded metric overall, and in each slice that has enough support."""
    slice_tests = [
        (data_slice, metric)
        for data_slice, scores in candidate.items()
        for metric in gate.guarded
        if data_slice.kind in gate.slices
        and metric in data_slice.metrics
        and scores.counts[SUPPORT_KIND_BY_METRIC[metric]] >= gate.min_cases
        and scores.group_counts[SUPPORT_KIND_BY_METRIC[metric]] >= MIN_GROUP_COUNT
    ]
    # Two families, so that the number of slices does not reduce the power of the overall tests.
    overall_tests = [(OVERALL_SLICE, metric) for metric in gate.guarded]
    differences = _test_family(candidate, champion, overall_tests, gate.confidence)
    return differences + _test_family(candidate, champion, slice_tests, gate.confidence)


def _test_family(
    candidate: Scores, champion: Scores, tests: Sequence[tuple[Slice, str]], confidence: float
) -> list[Difference]:
    """Compute simultaneous (max-T) margins, which bound the family-wise error rate."""
    rows, residuals = [], []
    for data_slice, metric in tests:
        pair = candidate[data_slice], champion[data_slice]
        values = [scores.values[metric] for scores in pair]
        if np.isfinite(observed := compute_degradation(metric, *values)):
            samples = compute_degradation(metric, *(scores.resampled[metric] for scores in pair))
            residuals.append(samples - observed)
            rows.append((data_slice, metric, values[0], values[1]))
    if not rows:
        return []
    masked_residuals = np.ma.masked_invalid(residuals)
    standard_errors = masked_residuals.std(1).filled(0)
    max_t = (masked_residuals / np.maximum(standard_errors, EPSILON)[:, None]).filled(0).max(0)
    margins = max(np.quantile(max_t, confidence), 0) * standard_errors
    return [Difference(*row, float(margin)) for row, margin in zip(rows, margins, strict=True)]
