"""Converts between `Box` and FiftyOne's labels."""

from collections.abc import Iterable
from typing import Any

import fiftyone as fo

from firemlops.curation.mining import convert_to_boxes
from firemlops.data.catalog.records import Box, Record
from firemlops.inference.detections import Detections


def convert_to_fiftyone_label(boxes: Iterable[Box], width: int, height: int) -> Any:
    return fo.Detections(
        detections=[
            fo.Detection(
                label=label,
                bounding_box=[x1 / width, y1 / height, (x2 - x1) / width, (y2 - y1) / height],
            )
            for label, x1, y1, x2, y2 in boxes
        ]
    )


def convert_to_fiftyone_predictions(detections: Detections, record: Record) -> Any:
    label = convert_to_fiftyone_label(convert_to_boxes(detections), record.width, record.height)
    for detection, score in zip(label.detections, detections.scores.tolist(), strict=True):
        detection.confidence = score
    return label


def list_detections(sample: Any, field: str) -> list[tuple[Box, Any]]:
    """Return each FiftyOne detection in `field`, after its box in pixels."""
    size, pairs = (sample.metadata.width, sample.metadata.height), []
    for detection in sample[field].detections if sample[field] else ():
        x, y, width, height = detection.bounding_box or (0, 0, 0, 0)
        xyxy = x, y, x + width, y + height
        pairs.append((Box.from_normalized(detection.label or "", xyxy, *size), detection))
    return pairs
