"""Finds and decodes images, identically for import, evaluation and detection."""

import math
import os
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..errors import UserError
from .directories import find_files
from .environment import MAX_IMAGE_PIXELS
from .image_header import ImageHeader, read_header
from .orientation import apply_orientation

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"})
MAX_IMAGE_BYTES = 200 * 2**20
# By reduction factor. Despite its name, a `GRAYSCALE` flag only sets the size.
_RGB_FLAGS = {
    1: cv2.IMREAD_COLOR_RGB,
    2: cv2.IMREAD_COLOR_RGB | cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_COLOR_RGB | cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_COLOR_RGB | cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
# `MAX_IMAGE_PIXELS` is slightly above the size at which Pillow starts to warn.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def find_images(directory: Path) -> list[Path]:
    return [file for file in find_files(directory) if file.suffix.lower() in IMAGE_SUFFIXES]


def create_invalid_image_error(path: Path | str) -> UserError:
    return UserError(f"{path}: not a complete JPEG, PNG, BMP, WebP or TIFF image")


def create_pixel_limit_error(path: Path | str) -> UserError:
    return UserError(f"{path}: over the limit of {MAX_IMAGE_PIXELS:,} pixels")


def read_rgb(path: Path, reduction_factor: int = 1) -> np.ndarray:
    """Return the upright 8-bit RGB pixels. A truncated file raises `UserError`.

    `reduction_factor` (1, 2, 4 or 8) divides the sides, which skips most of a JPEG's decoding.
    """
    header = read_checked_header(content := read_image_bytes(path), path)
    return decode_upright(content, path, header, _RGB_FLAGS[reduction_factor])


def read_image_bytes(path: Path) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > MAX_IMAGE_BYTES:
                raise UserError(f"{path}: over the limit of {MAX_IMAGE_BYTES >> 20} MiB per image")
            return file.readall()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error


def decode_reduced(
    content: bytes, name: Path | str, min_side: int
) -> tuple[np.ndarray, tuple[int, int]]:
    """Decode with a longer side of at least `min_side`. Also return the full upright size."""
    header = read_checked_header(content, name)
    # Only a JPEG can be decoded at a reduced size.
    size_wh = header.upright_wh if header and header.format == "JPEG" else (0, 0)
    factor = max((n for n in _RGB_FLAGS if max(size_wh) >= n * min_side), default=1)
    rgb = decode_upright(content, name, header, _RGB_FLAGS[factor])
    return rgb, size_wh if factor > 1 else (rgb.shape[1], rgb.shape[0])


def read_checked_header(content: bytes, name: Path | str) -> ImageHeader | None:
    try:
        header = read_header(content)
    except Image.DecompressionBombError as error:
        raise create_pixel_limit_error(name) from error
    if header and math.prod(header.upright_wh) > MAX_IMAGE_PIXELS:
        raise create_pixel_limit_error(name)
    return header


def decode_upright(
    content: bytes, name: Path | str, header: ImageHeader | None, flags: int
) -> np.ndarray:
    """Decode with OpenCV's `flags`. The orientation is `header`'s, as OpenCV ignores XMP."""
    if header and not header.is_rotated_by_decoder:
        flags, orientation = flags | cv2.IMREAD_IGNORE_ORIENTATION, header.orientation
    else:
        orientation = 1
    try:
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags) if content else None
    except cv2.error as error:
        raise create_pixel_limit_error(name) from error
    if pixels is None:
        raise create_invalid_image_error(name)
    return apply_orientation(pixels, orientation)
