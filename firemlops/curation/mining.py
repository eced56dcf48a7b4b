"""Finds the reasons to review an image, from a model's detections on it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firemlops.core.boxes import compute_box_iou
from firemlops.data.catalog.box_agreement import LOOSE_IOU
from firemlops.data.catalog.records import Box, Record
from firemlops.evaluation import matching
from firemlops.evaluation.matching import ImageResult
from firemlops.inference.detections import Detections

REASON_TITLES = {  # samples store the kind, and the title names its saved view
    "false_positive": "False positives",
    "missed_small_fire": "Missed small fires",
    "label_error": "Likely label errors",
    "new_alarm": "Alarms in new frames",
    "unsure": "Unsure new frames",
    "teacher_fire": "Small fires the teacher sees",
    "new_camera": "Frames from new cameras",
    "random": "Random new frames",
    "unfinished": "Unfinished",
    "requested": "Requested",
}
_MIN_LABEL_ERROR_SCORE = 0.3
_TIER_WEIGHT = 1000  # larger than any relative score


class Reason(NamedTuple):
    kind: str
    priority: float  # ranks the reasons of one kind
    box: Box | None
    text: str


@dataclass(frozen=True, slots=True)
class ReviewCandidate:
    record: Record
    reasons: tuple[Reason, ...]
    image_count: int = 1  # of the images with the same recurring box


def convert_to_boxes(detections: Detections) -> tuple[Box, ...]:
    pairs = zip(detections.labels.tolist(), detections.xyxy.round(2).tolist(), strict=True)
    return tuple(Box(label, *xyxy) for label, xyxy in pairs)


def get_alarms(result: ImageResult, thresholds: Mapping[str, float]) -> Detections:
    return result.detections[matching.get_alarm_mask(result, thresholds)]


def mine_labelled_image(
    result: ImageResult, thresholds: Mapping[str, float], small_area: float
) -> Iterator[Reason]:
    record, is_alarm = result.record, matching.get_alarm_mask(result, thresholds)
    # A poorly localised box on a labelled fire is skipped, since no review can correct it.
    unmatched = result.detections[is_alarm & (_compute_iou(result).max(1, initial=0) < LOOSE_IOU)]
    if len(unmatched):
        # Tagged hard negatives rank first, then other negatives, then images with labels.
        tier = 0 if record.boxes else 1 + bool(record.tag)
        detail = "that matches no label" if record.boxes else f"on {record.tag or 'an empty scene'}"
        priority = tier * _TIER_WEIGHT + unmatched.compute_relative_scores(thresholds)[0]
        yield _build_reason("false_positive", priority, unmatched, suffix=f" {detail}")
    is_missed = matching.get_missed_box_mask(result, thresholds)
    missed = np.flatnonzero(is_missed & matching.get_small_box_mask(result, small_area))
    if record.boxes and len(missed):
        box, text = record.boxes[missed[0]], f"missed {len(missed)} small"
        yield Reason("missed_small_fire", len(missed), box, text)
    if (label_error := score_label_error(result)).priority >= _MIN_LABEL_ERROR_SCORE:
        yield label_error


def score_label_error(result: ImageResult) -> Reason:
    """A confident detection far from every label suggests a missing label, or a misplaced one if
    a label of its class has no supporting detection."""
    if not len(result.detections):
        return Reason("label_error", 0, None, "")
    scores, iou = result.detections.scores, _compute_iou(result)
    max_iou, support = iou.max(1, initial=0), (iou * scores[:, None]).max(0) / scores[0]
    unsupported = (_get_class_mask(result) * (1 - 2 * support).clip(0)).max(1, initial=0)
    error_scores = scores * (1 - 2 * max_iou).clip(0) * (1 + unsupported / 2)
    index = error_scores.argmax()
    detail = "a label may be misplaced" if unsupported[index] > 0.5 else "it has no label"
    detection = result.detections[np.array([index])]
    return _build_reason("label_error", error_scores[index], detection, suffix=f", and {detail}")


def mine_unlabelled_image(
    result: ImageResult, thresholds: Mapping[str, float], unsure_from: float
) -> Iterator[Reason]:
    detections = result.detections
    relative_scores = detections.compute_relative_scores(thresholds)
    if len(alarms := detections[relative_scores >= 1]):
        # The lowest-scoring alarms are the likeliest to be false.
        yield _build_reason("new_alarm", -relative_scores.max(), alarms, prefix="alarm on ")
    if len(uncertain := detections[(relative_scores < 1) & (relative_scores >= unsure_from)]):
        # Summed, since many uncertain boxes are more informative than one near its threshold.
        uncertainty = detections.scores @ (1 - detections.scores)
        yield _build_reason("unsure", uncertainty, uncertain, suffix=", under its threshold")


def mine_teacher_detections(
    record: Record, student_alarms: Detections, teacher_alarms: Detections, small_area: float
) -> Iterator[Reason]:
    xyxy = teacher_alarms.xyxy
    is_small = (xyxy[:, 2:] - xyxy[:, :2]).prod(1) < small_area * record.width * record.height
    if len(missed := teacher_alarms[is_small & ~compute_box_iou(xyxy, student_alarms.xyxy).any(1)]):
        yield _build_reason("teacher_fire", missed.scores[0], missed, "the teacher sees a small ")


def _build_reason(
    kind: str, priority: float, detections: Detections, prefix: str = "", suffix: str = ""
) -> Reason:
    """The reason refers to the first, highest-scoring, of `detections`."""
    text = f"{prefix}{detections.labels[0]} {detections.scores[0]:.2f}{suffix}"
    return Reason(kind, priority, convert_to_boxes(detections)[0], text)


def _get_class_mask(result: ImageResult) -> np.ndarray:
    labels = np.array([box.label for box in result.record.boxes or ()], str)
    return result.detections.labels[:, None] == labels


def _compute_iou(result: ImageResult) -> np.ndarray:
    """Return the IoU within a class, with shape (detections, labelled boxes)."""
    labelled = np.array([box[1:] for box in result.record.boxes or ()]).reshape(-1, 4)
    return compute_box_iou(result.detections.xyxy, labelled) * _get_class_mask(result)
