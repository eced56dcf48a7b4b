"""Converts an image file or an array to the network's input."""

import os
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ..core.images import decode_reduced, read_image_bytes
from ..errors import UserError
from .contract import SIDE_MULTIPLE

_PADDING_COLOR = (114, 114, 114)  # as in training


class LetterboxedImage(NamedTuple):
    pixels: np.ndarray
    offset: tuple[int, int]  # x and y of the resized image within `pixels`
    size_wh: tuple[int, int]
    source_wh: tuple[int, int]

    @property
    def unpadded_pixels(self) -> np.ndarray:
        (x, y), (width, height) = self.offset, self.size_wh
        return self.pixels[y : y + height, x : x + width]

    def to_source_xyxy(self, xyxy: np.ndarray) -> np.ndarray:
        corners = (xyxy.reshape(-1, 2, 2) - self.offset) / self.size_wh
        return (corners.clip(0, 1) * self.source_wh).reshape(-1, 4)


Image = str | os.PathLike[str] | np.ndarray | LetterboxedImage


def letterbox_image(image: Image, imgsz: int, is_bgr: bool = False) -> LetterboxedImage:
    """Scale the longer side to `imgsz`, and pad. `is_bgr` applies only to an array."""
    if isinstance(image, LetterboxedImage):
        return image
    if isinstance(image, str | os.PathLike):
        return letterbox_encoded(read_image_bytes(Path(image)), Path(image), imgsz)
    if not isinstance(image, np.ndarray):
        raise UserError(f"image must be a path or a NumPy array, got {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise UserError(f"expected uint8 RGB (height, width, 3), got {image.dtype} {image.shape}")
    letterboxed = _resize_and_pad(image, (image.shape[1], image.shape[0]), imgsz)
    if is_bgr:  # converted after the resize, where there are fewer pixels
        cv2.cvtColor(letterboxed.pixels, cv2.COLOR_BGR2RGB, letterboxed.pixels)
    return letterboxed


def letterbox_encoded(content: bytes, name: Path | str, imgsz: int) -> LetterboxedImage:
    """Letterbox an image file's `content`. A large JPEG is decoded at a fraction of its size."""
    return _resize_and_pad(*decode_reduced(content, name, imgsz), imgsz)


def _resize_and_pad(pixels: np.ndarray, source_wh: tuple[int, int], imgsz: int) -> LetterboxedImage:
    """Pad only to the next `SIDE_MULTIPLE`, not to a square."""
    width, height = (max(1, round(side * imgsz / max(source_wh))) for side in source_wh)
    pad_x, pad_y = -width % SIDE_MULTIPLE, -height % SIDE_MULTIPLE
    left, top = pad_x // 2, pad_y // 2
    resized = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)
    padded = cv2.copyMakeBorder(
        resized, top, pad_y - top, left, pad_x - left, cv2.BORDER_CONSTANT, value=_PADDING_COLOR
    )
    return LetterboxedImage(padded, (left, top), (width, height), source_wh)
