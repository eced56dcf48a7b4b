"""The FURG fire dataset's layout: beside each video, an XML file of flame boxes by frame."""

from pathlib import Path

from firemlops.data.formats.raw_labels import ImageLabels, parse_image_size, parse_numbers
from firemlops.data.formats.text_files import MAX_TABLE_BYTES
from firemlops.data.formats.voc import parse_xml
from firemlops.errors import UserError


def read_furg(file: Path, class_name: str) -> dict[int, ImageLabels]:
    """Return the labels by frame number, or none if the file has another layout."""
    document = parse_xml(file, MAX_TABLE_BYTES)
    by_frame = {}
    try:
        size = parse_image_size(document.findtext("frameWidth"), document.findtext("frameHeight"))
        for frame in document.iterfind("frames/_"):
            number = int(frame.findtext("frameNumber", ""))
            labels = by_frame[number] = ImageLabels(f"{file}, frame {number}", size_wh=size)
            try:
                for item in frame.iterfind("annotations/_"):
                    x, y, w, h = parse_numbers((item.text or "").split(), "x y w h")
                    labels.add_box(class_name, (x, y, x + w, y + h), labels.location)
            except ValueError as error:
                labels.record_error(labels.location, error)
    except ValueError as error:
        raise UserError(f"{file}: {error}") from error
    return by_frame
