"""An image's size and orientation, read without decoding its pixels."""

import struct
from contextlib import suppress
from io import BytesIO
from typing import Any, NamedTuple

from PIL import ExifTags, Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile, PngStream
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

_READERS = (JpegImageFile, PngImageFile, BmpImageFile, WebPImageFile, TiffImageFile)
_PARSE_ERRORS = (OSError, SyntaxError, ValueError, TypeError, struct.error)
_PNG_SIGNATURE_BYTES, _PNG_CRC_BYTES = 8, 4
_PNG_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")


class ImageHeader(NamedTuple):
    format: str
    upright_wh: tuple[int, int]
    orientation: int = 1  # 1 to 8, from EXIF or else from XMP
    has_invalid_orientation: bool = False  # taken as 1, but other programs may differ
    is_rotated_by_decoder: bool = False  # OpenCV always applies a TIFF's own tag
    is_16_bit_grayscale: bool = False


def read_header(content: bytes) -> ImageHeader | None:
    """Return None unless `content` starts as a JPEG, PNG, BMP, WebP or TIFF file does."""
    for reader in _READERS:
        with suppress(*_PARSE_ERRORS):
            return _create_header(reader(BytesIO(content)), content)
    return None


def _create_header(image: Image.Image, content: bytes) -> ImageHeader:
    if image.format == "JPEG" and not image.info.keys() & {"exif", "xmp"}:  # most camera frames
        return ImageHeader("JPEG", image.size)
    try:
        if image.format == "PNG":
            image.info = _read_png_metadata(content)
        # PNG's own method would decode the pixels.
        tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except _PARSE_ERRORS:
        tag = None
    orientation = int(tag) if tag is not None and tag in range(1, 9) else 1
    is_tiff = isinstance(image, TiffImageFile)  # for which Pillow gives the upright size
    return ImageHeader(
        format=str(image.format),
        upright_wh=image.size[::-1] if orientation >= 5 and not is_tiff else image.size,
        orientation=orientation,
        has_invalid_orientation=tag not in range(9),  # many phones write 0 for "unknown"
        is_rotated_by_decoder=ExifTags.Base.Orientation in getattr(image, "tag_v2", ()),
        is_16_bit_grayscale=image.mode.startswith("I;16"),
    )


def _read_png_metadata(content: bytes) -> dict[Any, Any]:
    """Include the chunks after the pixel data, where ImageMagick writes them."""
    stream = PngStream(file := BytesIO(content))
    file.seek(_PNG_SIGNATURE_BYTES)
    while file.tell() < len(content) and (chunk := stream.read())[0] != b"IEND":
        chunk_type, offset, length = chunk
        if chunk_type in _PNG_TEXT_CHUNKS or (
            chunk_type == b"eXIf" and "exif" not in stream.im_info
        ):
            stream.call(*chunk)
        file.seek(offset + length + _PNG_CRC_BYTES)
    return stream.im_info
