"""Reads an image's hash and size, and makes an upright copy if it has an orientation tag."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import cv2
from PIL import Image

from firemlops.core import images
from firemlops.core.files import compute_file_sha256
from firemlops.data.formats.text_files import read_bytes

SizesByHash = Mapping[str, tuple[int, int]]  # width and height of upright files


class ImageMetadata(NamedTuple):
    path: Path  # of upright pixels, with no orientation tag
    sha256: str
    width: int
    height: int
    orientation: int = 1  # of the user's file, as EXIF numbers it
    original_sha256: str | None = None  # of the user's file, if `path` is a copy


def inspect_image(path: Path, copy_directory: Path, known_sizes: SizesByHash) -> ImageMetadata:
    """Copies have no metadata, since OpenCV and browsers each honour different orientation tags."""
    content = read_bytes(path, images.MAX_IMAGE_BYTES)
    sha256 = hashlib.sha256(content).hexdigest()
    if size := known_sizes.get(sha256):
        return ImageMetadata(path, sha256, *size)
    if (header := images.read_checked_header(content, path)) is None:
        raise images.create_invalid_image_error(path)
    if header.orientation == 1 and not header.has_invalid_orientation:
        return ImageMetadata(path, sha256, *header.upright_wh)
    flags = cv2.IMREAD_ANYDEPTH if header.is_16_bit_grayscale else cv2.IMREAD_COLOR_RGB
    upright = Image.fromarray(images.decode_upright(content, path, header, flags))
    if header.format == "JPEG":
        upright.save(copy := copy_directory / f"{uuid4().hex}.jpg", quality=95, subsampling=0)
    else:
        upright.save(copy := copy_directory / f"{uuid4().hex}.png")
    return ImageMetadata(copy, compute_file_sha256(copy), *upright.size, header.orientation, sha256)
