"""Mosaics that put a real fire beside hard negatives, such as lamps and the sun."""

import random
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from firemlops.core.images import read_rgb
from firemlops.data.catalog.records import Box, Record
from firemlops.training.augmentation import PADDING_VALUE

MAX_TILE_SIDE = 640
Mosaic = tuple[Record, list[Record]]  # the fire, and the four tiles that include it


def plan_mosaics(
    records: Sequence[Record], classes: Sequence[str], count: int | None = None, seed: int = 0
) -> list[Mosaic]:
    """From one split. Hard negatives are its tagged negatives or, with no tags, all negatives."""
    negatives = [record for record in records if record.is_negative(classes)]
    hard_negatives = [record for record in negatives if record.tag] or negatives
    fires, generator = [record for record in records if record.boxes], random.Random(seed)
    generator.shuffle(fires)
    return [
        (fire, generator.sample([fire, *generator.choices(hard_negatives, k=3)], 4))
        for fire in islice(cycle(fires), len(fires) if count is None else count)
        if hard_negatives
    ]


def write_mosaics(
    mosaics: Sequence[Mosaic], root: Path, output_directory: Path
) -> Iterator[Record]:
    """Each record keeps its fire's group and labelled classes."""
    for number, (fire, tiles) in enumerate(mosaics):
        side = min(MAX_TILE_SIDE, max(fire.width, fire.height))
        canvas = np.full((2 * side, 2 * side, 3), PADDING_VALUE, np.uint8)
        boxes = []
        for index, tile in enumerate(tiles):
            scale = side / max(tile.width, tile.height)
            width, height = (max(1, round(length * scale)) for length in (tile.width, tile.height))
            # The four meet at the centre, so that no padding separates the fire from the others.
            left, top = side - width * (index % 2 == 0), side - height * (index < 2)
            canvas[top : top + height, left : left + width] = cv2.resize(
                read_rgb(root / tile.path), (width, height), interpolation=cv2.INTER_AREA
            )
            for label, *xyxy in tile.boxes or ():
                boxes.append(Box(label, *(np.multiply(xyxy, scale) + [left, top] * 2).tolist()))
        path = output_directory.resolve() / f"interference-{number}.jpg"
        cv2.imencode(".jpg", canvas[..., ::-1])[1].tofile(path)
        shape = {"width": 2 * side, "height": 2 * side}
        yield fire.model_copy(update={"path": str(path), "boxes": tuple(boxes), **shape})
