"""Validates a source's boxes, and converts them to pixels of the upright image."""

from typing import Literal

from firemlops.data.catalog.records import Box
from firemlops.data.formats.raw_labels import ImageLabels
from firemlops.data.importing.class_mapping import ClassMapping
from firemlops.data.importing.image_metadata import ImageMetadata
from firemlops.errors import UserError

# Labelling tools leave boxes a little outside the frame; a larger excess means wrong units.
MAX_OVERSHOOT = 0.05
_ROUNDING_TOLERANCE = 1e-4
# Some tools display the pixels as stored, and others apply the orientation tag first.
LabelFrame = Literal["upright", "stored"]


def infer_label_frame(labels: ImageLabels, image: ImageMetadata) -> LabelFrame | None:
    """A 90° rotation swaps the sides, so the size in `labels` identifies the coordinate frame."""
    if image.orientation < 5 or image.width == image.height or not labels.size_wh:
        return None
    return "stored" if labels.size_wh == (image.height, image.width) else "upright"


def convert_boxes(
    labels: ImageLabels, image: ImageMetadata, frame: LabelFrame, classes: ClassMapping
) -> tuple[tuple[Box, ...], int]:
    """Return the boxes, and the number that were clipped."""
    if labels.error_message:
        raise UserError(labels.error_message)
    orientation = image.orientation if frame == "stored" else 1
    size = (image.height, image.width) if orientation >= 5 else (image.width, image.height)
    if labels.size_wh not in (None, size):
        label_size = "{:g}x{:g}".format(*labels.size_wh or ())
        raise UserError(f"{labels.location}: is for a {label_size} image, not {size[0]}x{size[1]}")

    boxes, clipped_count = set(), 0
    units = (1, 1) if labels.is_normalized else size
    for name, xyxy, location in labels.boxes:
        normalized = [value / unit for value, unit in zip(xyxy, units * 2, strict=True)]
        overshoot = max(-min(normalized), max(normalized) - 1)
        if overshoot > MAX_OVERSHOOT:
            hint = "fractions from 0 to 1" if labels.is_normalized else "pixels"
            raise UserError(f"{location}: the box lies outside the image (values must be {hint})")
        if (label := classes[name]) is None:
            continue
        if not labels.is_normalized and max(xyxy) <= 1:
            raise UserError(f"{location}: the box lies within one pixel (values must be pixels)")
        upright_xyxy = _apply_orientation(normalized, orientation)
        box = Box.from_normalized(label, upright_xyxy, image.width, image.height)
        if not box.has_area:
            raise UserError(f"{location}: the box has no area")
        boxes.add(box)
        clipped_count += overshoot > _ROUNDING_TOLERANCE
    return tuple(sorted(boxes)), clipped_count


def _apply_orientation(normalized: list[float], orientation: int) -> tuple[float, ...]:
    x1, y1, x2, y2 = normalized
    if orientation >= 5:
        x1, y1, x2, y2 = y1, x1, y2, x2
    if orientation in (2, 3, 6, 7):
        x1, x2 = 1 - x2, 1 - x1
    if orientation in (3, 4, 7, 8):
        y1, y2 = 1 - y2, 1 - y1
    return x1, y1, x2, y2
