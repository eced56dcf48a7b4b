"""Pascal VOC: an XML file for each image."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from firemlops.data.catalog.records import LABELLED_SPLITS, Split
from firemlops.data.formats import text_files
from firemlops.data.formats.dataset_index import DatasetIndex, parse_split_name
from firemlops.data.formats.raw_labels import ImageLabels, LabelSet, parse_image_size, parse_numbers
from firemlops.data.formats.text_files import MAX_LABEL_BYTES, MAX_NESTING_DEPTH
from firemlops.errors import UserError

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def parse_xml(file: Path, max_bytes: int = MAX_LABEL_BYTES) -> ElementTree.Element:
    """Expat fetches no external entity, and refuses entities that expand without bound."""
    try:
        root = ElementTree.fromstring(text_files.read_bytes(file, max_bytes).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{file}: not valid XML: {error}") from error
    level = [root]
    for _ in range(MAX_NESTING_DEPTH):
        if not (level := [child for element in level for child in element]):
            return root
    raise UserError(f"{file}: over the limit of {MAX_NESTING_DEPTH} levels of nesting")


def read_voc(index: DatasetIndex, class_names: Sequence[str] | None) -> LabelSet:
    label_set = LabelSet()
    splits = _read_split_lists(index, label_set)
    for file in index.list_files(".xml"):
        labels, stated_name = ImageLabels(str(file), split=splits.get(file.stem)), ""
        try:
            annotation = parse_xml(file)
            if annotation.tag.lower() != "annotation":
                continue
            stated_name = annotation.findtext("filename", "").strip()
            _read_objects(annotation, labels)
        except UserError as error:
            labels.error_message = str(error)
        label_set.files.add(file)
        try:
            label_set.attach_labels(_find_annotated_image(file, stated_name, index), labels)
        except ValueError as error:
            label_set.problems.append(labels.error_message or f"{file}: {error}")
    return label_set


def _find_annotated_image(file: Path, stated_name: str, index: DatasetIndex) -> Path:
    """Prefer the stem of `file`, since <filename> is stale once both files are renamed."""
    try:
        return index.find_image("/".join((*index.get_relative_parts(file)[:-1], file.stem)), file)
    except ValueError:
        if not stated_name:
            raise
        return index.find_image(stated_name, file)


def _read_objects(annotation: ElementTree.Element, labels: ImageLabels) -> None:
    location = labels.location
    try:
        sides = (annotation.findtext(f"size/{side}", "").strip() for side in ("width", "height"))
        labels.size_wh = parse_image_size(*sides)
        for number, item in enumerate(annotation.iterfind(".//object"), start=1):
            location = f"{labels.location}, object {number}"
            xyxy = parse_numbers([item.findtext(f"bndbox/{key}") for key in CORNERS], "bndbox")
            labels.add_box(item.findtext("name", "").strip(), xyxy, location)
    except ValueError as error:
        labels.record_error(location, error)


def _read_split_lists(index: DatasetIndex, label_set: LabelSet) -> dict[str, Split]:
    splits: dict[str, Split] = {}
    list_files = [f for f in index.list_files(".txt") if "ImageSets" in index.get_relative_parts(f)]
    for split in LABELLED_SPLITS:  # for an image in several lists, the last split wins
        for file in list_files:
            if parse_split_name(file.stem) == split:
                splits |= dict.fromkeys(text_files.read_list(file), split)
                label_set.files.add(file)
    return splits
