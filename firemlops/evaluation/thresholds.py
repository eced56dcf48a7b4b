"""Chooses each class's score threshold from a model's results on val."""

from collections.abc import Sequence

import numpy as np

from firemlops.errors import UserError
from firemlops.evaluation.curves import Ranking
from firemlops.evaluation.matching import MIN_DETECTION_SCORE, ImageResult

_DEFAULT_THRESHOLD = 0.5


def choose_thresholds(
    results: Sequence[ImageResult], classes: Sequence[str], false_alarm_budget: float | None
) -> dict[str, float]:
    rankings = [Ranking.from_results(label, results) for label in classes]
    if false_alarm_budget is None:
        return dict(zip(classes, map(_maximise_f1, rankings), strict=True))
    is_negative = np.array([result.record.is_negative(classes) for result in results])
    if not is_negative.any():
        raise UserError("export.false_alarm_budget needs images without fire or smoke in val")
    budget = int(false_alarm_budget * is_negative.sum() + 1e-9)
    return dict(zip(classes, _maximise_recall(rankings, is_negative, budget), strict=True))


def _maximise_f1(ranking: Ranking) -> float:
    matches = ranking.true_positives[:, 0].cumsum()
    if not matches.any():
        return _DEFAULT_THRESHOLD
    f1 = 2 * matches / (np.arange(1, len(matches) + 1) + ranking.boxes_per_image.sum())
    # A threshold cannot separate tied scores, so only the last of a tie is a valid cut-off.
    is_cutoff = ranking.scores > np.append(ranking.scores[1:], 0)
    return _compute_midpoint_below(ranking.scores[np.where(is_cutoff, f1, -1).argmax()], ranking)


def _maximise_recall(rankings: list[Ranking], is_negative: np.ndarray, budget: int) -> list[float]:
    """`budget` is the number of negative images that may alarm, over all classes.

    Each greedy step lowers the threshold that gains most true positives per added false alarm.
    """
    match_scores = [np.sort(ranking.scores[ranking.true_positives[:, 0]]) for ranking in rankings]
    max_scores = np.zeros((len(rankings), len(is_negative)))
    for row, ranking in zip(max_scores, rankings, strict=True):
        np.maximum.at(row, ranking.image_indices, ranking.scores)
    max_scores, cutoffs = max_scores[:, is_negative], np.full(len(rankings), np.inf)
    while True:
        no_alarm, steps = (max_scores < cutoffs[:, None]).all(0), []
        for index, scores in enumerate(match_scores):
            missed = scores[scores < cutoffs[index]]
            gains = len(missed) - np.searchsorted(missed, missed)
            costs = no_alarm.sum() - np.searchsorted(np.sort(max_scores[index, no_alarm]), missed)
            ratios = np.where(costs <= budget - (~no_alarm).sum(), gains / (costs + 1e-6), 0)
            steps += [(ratios.max(), index, missed[ratios.argmax()])] if ratios.any() else []
        if not steps:
            break
        _, index, score = max(steps)
        cutoffs[index] = score
    fallbacks = np.maximum(_DEFAULT_THRESHOLD, max_scores.max(1) + MIN_DETECTION_SCORE).tolist()
    return [
        _compute_midpoint_below(cutoff, ranking) if cutoff < np.inf else fallback
        for cutoff, ranking, fallback in zip(cutoffs, rankings, fallbacks, strict=True)
    ]


def _compute_midpoint_below(score: float, ranking: Ranking) -> float:
    """Return the midpoint of `score` and the next lower score, or `MIN_DETECTION_SCORE`."""
    next_score = ranking.scores[ranking.scores < score].max(initial=MIN_DETECTION_SCORE)
    return float(score + next_score) / 2
