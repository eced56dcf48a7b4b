"""The review queue's selection of pool images, and the baselines that it is compared with."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from benchmarks.review_replay import ReviewReplay, compute_peak_score
from firemlops.curation.mining import Reason, ReviewCandidate
from firemlops.curation.ranking import Ranker
from firemlops.curation.selection import select_within_budget
from firemlops.data.catalog.records import Record
from firemlops.evaluation.matching import ImageResult

Records = list[Record]
Strategy = Callable[[ReviewReplay, Path, Records, Records, int], Records]
ComputePriority = Callable[[ImageResult, Mapping[str, float]], float]


def select_with_queue(
    replay: ReviewReplay, model: Path, labelled: Records, pool: Records, budget: int
) -> Records:
    """Only the pool's part of the queue, since the labels here need no correction."""
    selected: Records = []
    with replay.open_predictions(model, pool) as predictions:
        # One night's queue may be short of its budget, so further nights follow.
        while len(selected) < budget:
            params = replay.params.with_overrides(review={"budget": budget - len(selected)})
            ranker = Ranker(
                params.review,
                params.evaluate.small_area,
                predictions,
                replay.embed,
                seed=str(replay.seed),
            )
            remaining = hide_labels([record for record in pool if record not in selected])
            candidates = ranker.select_candidates(remaining, labelled + selected)
            selected += restore_labels(candidates, pool)
    return selected


def select_at_random(
    replay: ReviewReplay, model: Path, labelled: Records, pool: Records, budget: int
) -> Records:
    return replay.shuffle_records(pool)[:budget]


def select_nearest_threshold(
    replay: ReviewReplay, model: Path, labelled: Records, pool: Records, budget: int
) -> Records:
    with replay.open_predictions(model, pool) as predictions:
        peaks = {
            r: compute_peak_score(predictions.get_result(r), predictions.thresholds) for r in pool
        }
    return sorted(pool, key=lambda record: abs(peaks[record] - 1))[:budget]


def select_by_priority(
    kind: str,
    compute_priority: ComputePriority,
    replay: ReviewReplay,
    model: Path,
    labelled: Records,
    pool: Records,
    budget: int,
) -> Records:
    """One of the queue's rules alone, with the queue's diversity by embedding."""
    candidates = []
    with replay.open_predictions(model, pool) as predictions:
        for record in hide_labels(replay.shuffle_records(pool)):
            priority = compute_priority(predictions.get_result(record), predictions.thresholds)
            candidates.append(ReviewCandidate(record, (Reason(kind, priority, None, ""),)))
    return restore_labels(select_within_budget(candidates, budget, replay.embed, labelled), pool)


def hide_labels(records: Records) -> Records:
    return [record.model_copy(update={"boxes": None, "split": "pool"}) for record in records]


def restore_labels(candidates: Sequence[ReviewCandidate], pool: Records) -> Records:
    hashes = {candidate.record.sha256 for candidate in candidates}
    return [record for record in pool if record.sha256 in hashes]


STRATEGIES: dict[str, Strategy] = {
    "firemlops": select_with_queue,
    "Random": select_at_random,
    "Uncertainty": select_nearest_threshold,
    "Looks": partial(select_by_priority, "new_camera", lambda *_: 0),
    "Doubt": partial(
        select_by_priority, "unsure", lambda r, _: r.detections.scores @ (1 - r.detections.scores)
    ),
    "Strongest": partial(select_by_priority, "new_alarm", compute_peak_score),
    "Weakest": partial(
        select_by_priority,
        "new_alarm",
        lambda *x: (peak := compute_peak_score(*x)) >= 1 and 1 / peak,
    ),
}
DEFAULT_STRATEGIES = list(STRATEGIES)[:3]
