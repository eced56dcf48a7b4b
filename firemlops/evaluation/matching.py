"""Matches detections to labelled boxes by COCO's rule, for metrics and for error mining."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from firemlops.core.boxes import compute_box_iou
from firemlops.core.parallel import map_with_prefetch
from firemlops.data.catalog.records import Record
from firemlops.evaluation.lighting import classify_lighting
from firemlops.inference.detections import Detections
from firemlops.inference.detector import Detector
from firemlops.inference.letterbox import letterbox_image

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
MIN_DETECTION_SCORE = 0.001  # AP needs the whole curve, far below any operating threshold


@dataclass(frozen=True, eq=False)
class ImageResult:
    record: Record
    detections: Detections
    true_positives: np.ndarray  # (detections, IoU thresholds): whether a labelled box matched
    matched_scores: np.ndarray  # per labelled box, its matching detection's score at IoU 0.5, or 0
    lighting: str


def match_detections(record: Record, detections: Detections, lighting: str = "") -> ImageResult:
    """In score order, match each detection to the unmatched same-class box of highest IoU."""
    boxes = record.boxes or ()
    if record.only:  # a detection of an unlabelled class is neither a true nor a false positive
        detections = detections[np.isin(detections.labels, record.only)]
    true_positives = np.zeros((len(detections), len(IOU_THRESHOLDS)), bool)
    matched_scores = np.zeros(len(boxes))
    if boxes:
        same_class = detections.labels[:, None] == np.array([box.label for box in boxes])
        iou = compute_box_iou(detections.xyxy, np.array([box[1:] for box in boxes])) * same_class
        unmatched = np.ones((len(IOU_THRESHOLDS), len(boxes)), bool)
        for index in np.flatnonzero(iou.max(1) >= IOU_THRESHOLDS[0]):
            unmatched_iou = iou[index] * unmatched
            box_indices = unmatched_iou.argmax(1)
            true_positives[index] = is_match = unmatched_iou.max(1) >= IOU_THRESHOLDS
            unmatched[is_match, box_indices[is_match]] = False
            if is_match[0]:
                matched_scores[box_indices[0]] = detections.scores[index]
    return ImageResult(record, detections, true_positives, matched_scores, lighting)


def detect_and_match(
    detector: Detector, records: Iterable[Record], root: Path, conf: float = MIN_DETECTION_SCORE
) -> Iterator[ImageResult]:
    single_threaded = detector.single_threaded

    def process_record(record: Record) -> ImageResult:
        image = letterbox_image(root / record.path, detector.imgsz)
        lighting = classify_lighting(image.unpadded_pixels)
        return match_detections(record, single_threaded.predict(image, conf), lighting)

    progress = tqdm(records, desc="detecting", unit="image", leave=False, disable=None)
    return map_with_prefetch(process_record, progress, detector.threads)


def get_small_box_mask(result: ImageResult, small_area: float) -> np.ndarray:
    return np.array(result.record.flag_small_boxes(small_area), bool)


def get_missed_box_mask(result: ImageResult, thresholds: Mapping[str, float]) -> np.ndarray:
    """A box whose class is not in `thresholds` is always missed."""
    min_scores = [thresholds.get(box.label, np.inf) for box in result.record.boxes or ()]
    return result.matched_scores < np.array(min_scores)


def get_alarm_mask(result: ImageResult, thresholds: Mapping[str, float]) -> np.ndarray:
    return result.detections.compute_relative_scores(thresholds) >= 1
