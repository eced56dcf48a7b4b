"""Import, `Detector` and training see the same upright pixels, wherever the tag is stored."""

import struct
import zlib
from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from firemlops.core.image_header import read_header
from firemlops.core.images import read_rgb
from firemlops.data.importing.image_metadata import inspect_image
from firemlops.inference.letterbox import letterbox_image

STORED_IMAGE = Image.fromarray(np.zeros((64, 128, 3), np.uint8))
STORED_IMAGE.paste((255, 255, 255), (16, 0, 48, 16))


def create_exif(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    return exif.tobytes()


def create_xmp(orientation):
    return f'<x:xmpmeta><rdf:Description tiff:Orientation="{orientation}"/></x:xmpmeta>'.encode()


def encode_image(image_format, image=STORED_IMAGE, **options):
    image.save(buffer := BytesIO(), image_format, **options)
    return buffer.getvalue()


def append_png_chunk(content, chunk_type, data):
    crc = zlib.crc32(chunk_type + data)
    chunk = struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", crc)
    return content[:-12] + chunk + content[-12:]


def encode_png_with_text(key, text):
    (info := PngInfo()).add_text(key, text, zip=True)
    return encode_image("PNG", pnginfo=info)


ENCODERS = {
    "exif.jpg": lambda n: encode_image("JPEG", exif=create_exif(n)),
    "xmp.jpg": lambda n: encode_image("JPEG", xmp=create_xmp(n)),
    "exif-and-xmp.jpg": lambda n: encode_image("JPEG", exif=create_exif(n), xmp=create_xmp(6)),
    "exif.png": lambda n: encode_image("PNG", exif=create_exif(n)),
    "late-exif.png": lambda n: append_png_chunk(encode_image("PNG"), b"eXIf", create_exif(n)[6:]),
    "two-exifs.png": lambda n: append_png_chunk(
        encode_image("PNG", exif=create_exif(n)), b"eXIf", create_exif(6)[6:]
    ),
    "late-xmp.png": lambda n: append_png_chunk(
        encode_image("PNG"), b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + create_xmp(n)
    ),
    "raw-profile.png": lambda n: encode_png_with_text(
        "Raw profile type exif", f"\nexif\n{len(create_exif(n))}\n{create_exif(n).hex()}\n"
    ),
    "exif.webp": lambda n: encode_image("WEBP", lossless=True, exif=create_exif(n)),
    "xmp.webp": lambda n: encode_image("WEBP", lossless=True, xmp=create_xmp(n)),
    "tag.tif": lambda n: encode_image("TIFF", tiffinfo={0x0112: n}),
    "xmp.tif": lambda n: encode_image("TIFF", tiffinfo={700: create_xmp(n)}),
}


def assert_all_readers_see(expected, path):
    imported, letterboxed = inspect_image(path, path.parent, {}), letterbox_image(path, 32)
    assert (imported.width, imported.height) == letterboxed.source_wh == expected.shape[1::-1]
    assert cv2.absdiff(letterboxed.pixels, letterbox_image(expected, 32).pixels).mean() < 2
    for actual in (read_rgb(path), read_rgb(imported.path), cv2.imread(imported.path)):
        assert np.array_equal(actual > 128, expected > 128)
    assert read_header(imported.path.read_bytes()).orientation == 1


@pytest.mark.parametrize("name", ENCODERS)
def test_every_reader_applies_the_same_orientation(name, tmp_path):
    for orientation in range(1, 9):
        (path := tmp_path / name).write_bytes(ENCODERS[name](orientation))
        expected = ImageOps.exif_transpose(Image.open(BytesIO(ENCODERS["exif.png"](orientation))))
        assert_all_readers_see(np.array(expected), path)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "exif",
    [
        b"not EXIF",
        create_exif(0),
        create_exif(9),
        b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x0112, 1, 1, 6, 0),  # a BYTE
    ],
)
def test_an_invalid_orientation_leaves_the_pixels_as_stored(exif, image_format, tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(encode_image(image_format, exif=exif))
    assert_all_readers_see(np.array(STORED_IMAGE), path)


def test_an_upright_copy_keeps_16_bits(tmp_path):
    levels = np.arange(7000, 7006, dtype=np.uint16).reshape(2, 3)
    content = encode_image("PNG", Image.fromarray(levels), exif=create_exif(8))
    (path := tmp_path / "a.png").write_bytes(content)
    assert np.array_equal(Image.open(inspect_image(path, tmp_path, {}).path), np.rot90(levels))
