"""Scores a network on val after each epoch, with the matching and AP that evaluation uses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np
import torch

from firemlops.core.environment import get_usable_core_count
from firemlops.core.parallel import map_with_prefetch
from firemlops.data.catalog.records import Record
from firemlops.evaluation.curves import PrecisionRecallCurve, Ranking
from firemlops.evaluation.matching import (
    IOU_THRESHOLDS,
    MIN_DETECTION_SCORE,
    ImageResult,
    match_detections,
)
from firemlops.inference.detections import Detections
from firemlops.inference.detector import MAX_DETECTIONS_PER_CLASS
from firemlops.inference.letterbox import LetterboxedImage, letterbox_image
from firemlops.models.network import Network
from firemlops.training.hardware import convert_to_input, create_autocast
from firemlops.training.image_cache import ImageCache
from firemlops.training.teachers import select_detections


def compute_validation_ap(
    network: Network, records: Sequence[Record], images: ImageCache, batch_size: int
) -> tuple[float, float]:
    """AP50 and AP, averaged over the classes that have boxes. Both are 0 if none has."""
    results = list(_detect_and_match(network, records, images, batch_size))
    labels = sorted({box.label for record in records for box in record.boxes or ()})
    groups, weights = np.zeros(len(results), int), np.ones((1, 1))
    ap_by_iou = np.zeros(len(IOU_THRESHOLDS))
    for ranking in (Ranking.from_results(label, results) for label in labels):
        for iou_index in range(len(IOU_THRESHOLDS)):
            curve = PrecisionRecallCurve(ranking, iou_index, groups)
            ap_by_iou[iou_index] += curve.compute_precisions(weights).mean() / len(labels)
    return float(ap_by_iou[0]), float(ap_by_iou.mean())


@torch.no_grad()
def _detect_and_match(
    network: Network, records: Sequence[Record], images: ImageCache, batch_size: int
) -> Iterator[ImageResult]:
    """Only images of one size share a batch, so each is padded as `Detector` pads it."""
    indices_by_size = defaultdict(list)
    for index, size_wh in enumerate(images.sizes_wh):
        indices_by_size[*size_wh].append(index)
    batches = [b for group in indices_by_size.values() for b in batched(group, batch_size)]  # noqa: B911

    def letterbox_batch(indices: Sequence[int]) -> list[LetterboxedImage]:
        return [letterbox_image(images.read(index), network.spec.imgsz) for index in indices]

    device, class_names = next(network.parameters()).device, np.array(network.spec.classes)
    all_inputs = map_with_prefetch(letterbox_batch, batches, min(get_usable_core_count(), 8))
    for indices, inputs in zip(batches, all_inputs, strict=True):
        pixels = torch.from_numpy(np.stack([image.pixels for image in inputs]))
        with create_autocast(device):
            outputs = network.detect(convert_to_input(pixels, device))
        for index, image, *output in zip(indices, inputs, *outputs, strict=True):
            selected = select_detections(output[0].float(), output[1].float(), MIN_DETECTION_SCORE)
            xyxy, scores, class_ids = (values.cpu().numpy() for values in selected)
            record = records[index]
            xyxy = image._replace(source_wh=(record.width, record.height)).to_source_xyxy(xyxy)
            rank_in_class = np.tril(class_ids[:, None] == class_ids).sum(1)
            kept = (rank_in_class <= MAX_DETECTIONS_PER_CLASS) & (xyxy[:, 2:] > xyxy[:, :2]).all(1)
            yield match_detections(record, Detections(xyxy, scores, class_names[class_ids])[kept])
