"""Precision-recall curves for one class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from firemlops.evaluation.matching import ImageResult

RECALL_POINTS = np.linspace(0, 1, 101)


@dataclass(frozen=True, eq=False)
class Ranking:
    """Every detection of one class, in descending order of score."""

    scores: np.ndarray
    true_positives: np.ndarray  # (detections, IoU thresholds)
    image_indices: np.ndarray
    boxes_per_image: np.ndarray

    @classmethod
    def from_results(cls, label: str, results: Sequence[ImageResult]) -> Ranking:
        mask = np.concatenate([result.detections.labels == label for result in results])
        scores = np.concatenate([result.detections.scores for result in results])[mask]
        true_positives = np.concatenate([result.true_positives for result in results])[mask]
        image_indices = np.repeat(range(len(results)), [len(r.detections) for r in results])[mask]
        box_counts = [sum(box.label == label for box in r.record.boxes or ()) for r in results]
        order = np.argsort(-scores, kind="stable")
        return cls(scores[order], true_positives[order], image_indices[order], np.array(box_counts))

    def filter_images(self, image_mask: np.ndarray) -> Ranking:
        mask, box_counts = image_mask[self.image_indices], self.boxes_per_image * image_mask
        return Ranking(
            self.scores[mask], self.true_positives[mask], self.image_indices[mask], box_counts
        )

    def compute_precisions(self) -> np.ndarray:
        """Return the precision at each of `RECALL_POINTS`, at IoU 0.5."""
        single_group = np.zeros(len(self.boxes_per_image), int)
        return PrecisionRecallCurve(self, 0, single_group).compute_precisions(np.ones((1, 1)))[0]


class PrecisionRecallCurve:
    """A ranking at one IoU threshold, reduced to the sums that a bootstrap over groups needs."""

    def __init__(self, ranking: Ranking, iou_index: int, group_by_image: np.ndarray) -> None:
        is_match = ranking.true_positives[:, iou_index]
        groups = group_by_image[ranking.image_indices]
        self._boxes_per_group = np.bincount(group_by_image, ranking.boxes_per_image)
        self._group_by_match = groups[is_match]
        # Precision peaks only at a true positive, so a false positive is added to the next one.
        rows = is_match.cumsum() - is_match
        shape = (is_match.sum() + 1, len(self._boxes_per_group))
        self._detection_counts = csr_array((np.ones(len(rows)), (rows, groups)), shape=shape)[:-1]

    def compute_precisions(self, weights: np.ndarray) -> np.ndarray:
        """Return COCO's interpolated precision as (resamples, recall points); NaN without boxes.

        `weights` is (groups, resamples): how many times each group is drawn.
        """
        box_counts = self._boxes_per_group @ weights
        matches = weights[self._group_by_match].cumsum(0)
        precision = matches / np.maximum((self._detection_counts @ weights).cumsum(0), 1)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        # A true positive sets the recall points that it is the first to reach; the rest are 0.
        reached = np.searchsorted(RECALL_POINTS, matches / np.maximum(box_counts, 1), side="right")
        spans = np.diff(reached, axis=0, prepend=0, append=len(RECALL_POINTS))
        steps = np.vstack([envelope, np.zeros_like(box_counts)])
        curves = steps.T.ravel().repeat(spans.T.ravel()).reshape(-1, len(RECALL_POINTS))
        return np.where(box_counts[:, None], curves, np.nan)


def compute_curves_by_class(results: Sequence[ImageResult]) -> dict[str, np.ndarray]:
    labels = sorted({box.label for result in results for box in result.record.boxes or ()})
    return {label: Ranking.from_results(label, results).compute_precisions() for label in labels}
