"""Decoded images at the network's input size, kept in memory up to a limit."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from firemlops.core.environment import get_usable_core_count
from firemlops.core.images import decode_reduced, read_image_bytes
from firemlops.core.parallel import map_with_prefetch
from firemlops.data.catalog.records import Record


class ImageCache:
    """Images beyond `max_bytes` are decoded each time they are read.

    All pixels are in one tensor, which torch passes to loader workers as shared memory.
    """

    def __init__(self, records: Sequence[Record], root: Path, imgsz: int, max_bytes: int) -> None:
        self._root, self._imgsz = root, imgsz
        # A hard example is listed several times, and stored once.
        self._paths, first_indices, self._slots = np.unique(
            [record.path for record in records], return_index=True, return_inverse=True
        )
        source_wh = np.reshape([(record.width, record.height) for record in records], (-1, 2))
        self.sizes_wh = np.rint(source_wh * imgsz / source_wh.max(1, keepdims=True)).astype(int)
        self.sizes_wh = self.sizes_wh.clip(1)
        offsets = np.cumsum([0, *(3 * self.sizes_wh[first_indices].prod(1))])
        self._offsets = offsets[offsets <= max(max_bytes, 0)]
        self.byte_count = int(self._offsets[-1])
        self.is_complete = len(self._offsets) == len(offsets)
        self._pixels = torch.empty(self.byte_count, dtype=torch.uint8)
        indices = first_indices[: len(self._offsets) - 1]
        images = map_with_prefetch(self._decode, indices, get_usable_core_count())
        for index, image in zip(indices, images, strict=True):
            self.read(index)[:] = image

    def read(self, index: int) -> np.ndarray:
        """The RGB pixels of `records[index]`, which the caller must not modify."""
        slot, (width, height) = self._slots[index], self.sizes_wh[index]
        if slot + 1 >= len(self._offsets):
            return self._decode(index)
        start, end = self._offsets[slot : slot + 2]
        return self._pixels.numpy()[start:end].reshape(height, width, 3)

    def _decode(self, index: int) -> np.ndarray:
        path = self._root / self._paths[self._slots[index]]
        rgb, _ = decode_reduced(read_image_bytes(path), path, self._imgsz)
        return cv2.resize(rgb, self.sizes_wh[index].tolist(), interpolation=cv2.INTER_LINEAR)
