"""Compares a model's errors on reviewed images with those of the model that queued them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from firemlops.core.boxes import compute_box_iou
from firemlops.curation.mining import convert_to_boxes, get_alarms
from firemlops.data.catalog.box_agreement import LOOSE_IOU, SAME_OBJECT_IOU
from firemlops.data.catalog.records import Box
from firemlops.data.catalog.verdicts import ReviewAnnotation
from firemlops.evaluation.matching import ImageResult


class _Errors(NamedTuple):
    false_positives: list[Box]
    misses: list[Box]


def find_unmatched_boxes(
    boxes: Sequence[Box], others: Sequence[Box], min_iou: float = SAME_OBJECT_IOU
) -> list[Box]:
    """Return the `boxes` whose IoU with each of `others` of their class is below `min_iou`."""

    def is_matched(box: Box) -> bool:
        xyxy = np.array([other[1:] for other in others if other.label == box.label]).reshape(-1, 4)
        return bool((compute_box_iou(np.array([box[1:]]), xyxy) >= min_iou).any())

    return [box for box in boxes if not is_matched(box)]


def has_new_error(
    verdict: ReviewAnnotation, result: ImageResult, thresholds: Mapping[str, float]
) -> bool:
    if verdict.predicted is None or not verdict.complete:
        return False
    old, new = _find_old_and_new_errors(verdict, result, thresholds)
    added = find_unmatched_boxes(new.false_positives, old.false_positives, LOOSE_IOU)
    return bool(added or set(new.misses) - set(old.misses))


def count_fixed_errors(
    reviewed: Sequence[tuple[ReviewAnnotation, ImageResult]], thresholds: Mapping[str, float]
) -> dict[str, list[int]]:
    """Return [fixed count, previous count] for false positives and for misses."""
    false_positives, misses = [0, 0], [0, 0]
    for verdict, result in reviewed:
        old, new = _find_old_and_new_errors(verdict, result, thresholds)
        # A false positive that has only shifted is not fixed.
        fixed = find_unmatched_boxes(old.false_positives, new.false_positives, LOOSE_IOU)
        false_positives[0] += len(fixed)
        false_positives[1] += len(old.false_positives)
        misses[0] += sum(box not in new.misses for box in old.misses)
        misses[1] += len(old.misses)
    return {"false alarms": false_positives, "missed fires": misses}


def _find_old_and_new_errors(
    verdict: ReviewAnnotation, result: ImageResult, thresholds: Mapping[str, float]
) -> list[_Errors]:
    labels = verdict.boxes
    return [
        _Errors(find_unmatched_boxes(alarms, labels), find_unmatched_boxes(labels, alarms))
        for alarms in (verdict.predicted or (), convert_to_boxes(get_alarms(result, thresholds)))
    ]
