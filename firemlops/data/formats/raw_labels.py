"""Labels as parsed from their files, before validation against the image and the classes."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from firemlops.data.catalog.records import Split

MAX_BOXES_PER_IMAGE = 1000


class RawBox(NamedTuple):
    name: str  # the source's own name for the class
    xyxy: tuple[float, ...]
    location: str  # the file, and the line or entry


@dataclass
class ImageLabels:
    location: str
    boxes: list[RawBox] = field(default_factory=list)
    is_normalized: bool = False  # boxes are fractions of the image's sides, not pixels
    size_wh: tuple[float, ...] | None = None  # of the image, if the labels state one
    split: Split | None = None
    only: tuple[str, ...] | None = None
    capture_metadata: dict[str, Any] = field(default_factory=dict)
    # One invalid row rejects the image, since the remaining rows would be an incomplete label.
    error_message: str | None = None

    def add_box(self, name: str, xyxy: tuple[float, ...], location: str) -> None:
        if not name:
            raise ValueError("the box has no class")
        if len(self.boxes) >= MAX_BOXES_PER_IMAGE:
            raise ValueError(f"over the limit of {MAX_BOXES_PER_IMAGE} boxes per image")
        self.boxes.append(RawBox(name, xyxy, location))

    def record_error(self, location: str, cause: object) -> None:
        self.error_message = self.error_message or f"{location}: {cause}"


@dataclass
class LabelSet:
    by_image: dict[Path, ImageLabels] = field(default_factory=dict)
    declared_classes: set[str] = field(default_factory=set)  # with or without boxes
    files: set[Path] = field(default_factory=set)  # that were read
    problems: list[str] = field(default_factory=list)  # labels that match no image

    def attach_labels(self, image: Path, labels: ImageLabels) -> None:
        first = self.by_image.setdefault(image, labels)
        if first is labels:
            return
        if labels.error_message or {b[:2] for b in first.boxes} != {b[:2] for b in labels.boxes}:
            conflict = f"{labels.location} has different boxes for the same image"
            first.record_error(first.location, labels.error_message or conflict)
        # An image that is listed in several splits goes to test, or else to val.
        splits = (first.split, labels.split)
        first.split = "test" if "test" in splits else "val" if "val" in splits else first.split


def parse_numbers(values: Any, description: str) -> tuple[float, ...]:
    try:
        parsed = tuple(map(float, values))
    except TypeError, ValueError, OverflowError:
        parsed = (math.nan,)
    if not all(map(math.isfinite, parsed)):
        raise ValueError(f"expected numbers for {description}, got {str(values)[:60]}")
    return parsed


def parse_image_size(width: Any, height: Any) -> tuple[float, ...] | None:
    """Labelling tools write zero, or nothing, when they could not open the image."""
    size = parse_numbers([width or 0, height or 0], "the image's size")
    return size if all(size) else None
