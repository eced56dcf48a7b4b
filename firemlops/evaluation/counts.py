"""Counts true and false detections in each image. Every metric but AP is a ratio of these."""

from collections.abc import Mapping, Sequence

import numpy as np

from firemlops.evaluation import matching
from firemlops.evaluation.events import count_events_by_image
from firemlops.evaluation.matching import ImageResult, get_missed_box_mask
from firemlops.evaluation.slices import MEDIUM_AREA_FACTOR, SIZES, Slice
from firemlops.evaluation.support import count_support_by_image

Counts = dict[str, np.ndarray]


class DetectionCounts:
    def __init__(
        self, results: Sequence[ImageResult], thresholds: Mapping[str, float], small_area: float
    ) -> None:
        records = [result.record for result in results]
        self._counts = count_support_by_image(records, thresholds, small_area)
        self._counts |= count_events_by_image(results, thresholds, self._counts["negatives"])

        self._box_images = np.repeat(range(len(results)), self._counts["boxes"])
        self._box_labels = np.array([box.label for r in records for box in r.boxes or ()], str)
        self._missed = np.concatenate([get_missed_box_mask(r, thresholds) for r in results])
        self._small, small_or_medium = (
            np.concatenate([matching.get_small_box_mask(result, max_area) for result in results])
            for max_area in (small_area, MEDIUM_AREA_FACTOR * small_area)
        )
        self._box_sizes = np.select([self._small, small_or_medium], SIZES[:2], SIZES[2])

        labels = [r.detections.labels[matching.get_alarm_mask(r, thresholds)] for r in results]
        self._alarm_images = np.repeat(range(len(results)), list(map(len, labels)))
        self._alarm_labels = np.concatenate(labels)

    def count_by_image(self, data_slice: Slice) -> Counts:
        """A class slice or a size slice counts only its own boxes."""
        box_mask = np.ones(len(self._box_images), bool)
        alarm_images = self._alarm_images
        if data_slice.kind == "class":
            box_mask = self._box_labels == data_slice.name
            alarm_images = alarm_images[self._alarm_labels == data_slice.name]
        elif data_slice.kind == "size":
            box_mask = self._box_sizes == data_slice.name
        counts = dict(self._counts)
        for name, image_indices in {
            "boxes": self._box_images[box_mask],
            "true_positives": self._box_images[box_mask & ~self._missed],
            "small_boxes": self._box_images[box_mask & self._small],
            "small_missed": self._box_images[box_mask & self._small & self._missed],
            "predicted": alarm_images,
        }.items():
            counts[name] = np.bincount(image_indices, minlength=len(counts["images"]))
        counts["true_alarms"] = counts["positives"] & (counts["predicted"] > 0)
        counts["false_alarms"] = counts["negatives"] & (counts["predicted"] > 0)
        return counts


def compute_fractions(sums: Counts) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return each metric's numerator and denominator."""
    alarm_count = sums["true_alarms"] + sums["false_alarms"]
    return {
        "f1": (2 * sums["true_positives"], sums["predicted"] + sums["boxes"]),
        "precision": (sums["true_positives"], sums["predicted"]),
        "recall": (sums["true_positives"], sums["boxes"]),
        "image_f1": (2 * sums["true_alarms"], alarm_count + sums["positives"]),
        "image_precision": (sums["true_alarms"], alarm_count),
        "image_recall": (sums["true_alarms"], sums["positives"]),
        "false_alarm_rate": (sums["false_alarms"], sums["negatives"]),
        "small_miss_rate": (sums["small_missed"], sums["small_boxes"]),
        "event_recall": (sums["detected_events"], sums["events"]),
        "frames_to_alarm": (sums["delay_frames"], sums["detected_events"]),
        "false_alarms_per_day": (sums["false_events"], sums["negative_days"]),
    }


def compute_ratios(sums: Counts) -> Counts:
    """A metric whose denominator is 0 is NaN, so that it cannot pass a gate ceiling."""
    return {
        name: numerator / np.where(denominator, denominator, np.nan)
        for name, (numerator, denominator) in compute_fractions(sums).items()
    }
