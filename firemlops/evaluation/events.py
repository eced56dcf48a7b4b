"""Counts detected events, alarm delays and false alarms in timed sequences."""

from collections.abc import Mapping, Sequence

import numpy as np

from firemlops.core.boxes import compute_box_iou
from firemlops.evaluation.matching import ImageResult, get_alarm_mask
from firemlops.evaluation.timelines import build_timelines, mark_run_starts

_SECONDS_PER_DAY = 86_400
_COUNT_NAMES = ("detected_events", "delay_frames", "false_events", "negative_days")


def count_events_by_image(
    results: Sequence[ImageResult], thresholds: Mapping[str, float], is_negative: np.ndarray
) -> dict[str, np.ndarray]:
    """An event is a run of frames with labelled boxes. It is counted at its first frame."""
    detected, delay, false_events, days = counts = np.zeros((4, len(results)))
    for indices, seconds_per_frame in build_timelines([result.record for result in results]):
        start = None
        for position, index in enumerate(indices):
            if not results[index].record.boxes:
                start = None
                continue
            start = position if start is None else start
            if not detected[indices[start]] and _has_overlapping_alarm(results[index], thresholds):
                detected[indices[start]], delay[indices[start]] = 1, position - start
        has_alarm = np.array([get_alarm_mask(results[i], thresholds).any() for i in indices])
        false_events[indices] = mark_run_starts(has_alarm & is_negative[indices])
        days[indices] = is_negative[indices] * seconds_per_frame / _SECONDS_PER_DAY
    return dict(zip(_COUNT_NAMES, counts, strict=True))


def _has_overlapping_alarm(result: ImageResult, thresholds: Mapping[str, float]) -> bool:
    """Any IoU above 0 counts, so a loose box does and a box elsewhere in the frame does not."""
    alarm_xyxy = result.detections.xyxy[get_alarm_mask(result, thresholds)]
    labelled_xyxy = np.array([box[1:] for box in result.record.boxes or ()])
    return bool(compute_box_iou(alarm_xyxy, labelled_xyxy).any())
