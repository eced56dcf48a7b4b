"""Counts each metric's support: the boxes, images or events that it is computed from."""

from collections.abc import Collection, Sequence

import numpy as np

from firemlops.data.catalog.records import Record
from firemlops.evaluation.timelines import build_timelines, mark_run_starts

SUPPORT_KIND_BY_METRIC = {
    "ap": "boxes",
    "ap50": "boxes",
    "f1": "boxes",
    "precision": "boxes",
    "recall": "boxes",
    "image_f1": "positives",
    "image_precision": "positives",
    "image_recall": "positives",
    "false_alarm_rate": "negatives",
    "small_miss_rate": "small_boxes",
    "event_recall": "events",
    "frames_to_alarm": "events",
    "false_alarms_per_day": "timed_negatives",
}


def count_support_by_image(
    records: Sequence[Record], classes: Collection[str], small_area: float
) -> dict[str, np.ndarray]:
    box_counts = np.array([len(record.boxes or ()) for record in records], int)
    # An empty image with an unlabelled class is neither positive nor negative.
    is_negative = np.array([record.is_negative(classes) for record in records], bool)
    events, is_timed = np.zeros((2, len(records)), bool)
    for indices, _ in build_timelines(records):
        events[indices] = mark_run_starts(box_counts[indices] > 0)
        is_timed[indices] = True
    return {
        "images": np.ones(len(records), int),
        "positives": box_counts > 0,
        "negatives": is_negative,
        "boxes": box_counts,
        "small_boxes": np.array([sum(record.flag_small_boxes(small_area)) for record in records]),
        "events": events,
        "timed_negatives": is_timed & is_negative,
    }


def count_support(
    records: Sequence[Record], classes: Collection[str], small_area: float
) -> dict[str, int]:
    counts = count_support_by_image(records, classes, small_area)
    return {kind: int(by_image.sum()) for kind, by_image in counts.items()}
