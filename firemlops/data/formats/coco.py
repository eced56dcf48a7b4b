"""COCO: a JSON file for each split, or one for all."""

import gc
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from firemlops.data.formats.capture_metadata import EXPORT_KEYS, parse_exported_metadata
from firemlops.data.formats.dataset_index import DatasetIndex, infer_split_from_file
from firemlops.data.formats.raw_labels import ImageLabels, LabelSet, parse_image_size, parse_numbers
from firemlops.data.formats.text_files import MAX_NESTING_DEPTH, MAX_TABLE_BYTES, read_bytes
from firemlops.errors import UserError


def read_coco(index: DatasetIndex, class_names: Sequence[str] | None) -> LabelSet:
    label_set = LabelSet()
    for file in index.list_files(".json"):
        document = _parse_json(file)
        # Without `annotations`, the images are unlabelled rather than negatives.
        if isinstance(document, dict) and document.keys() >= {"images", "annotations"}:
            try:
                _read_document(document, file, index, label_set)
            except KeyError as error:
                raise UserError(f"{file}: not valid COCO: an entry has no {error}") from error
            except (TypeError, AttributeError) as error:
                raise UserError(f"{file}: not valid COCO: {error}") from error
            label_set.files.add(file)
    return label_set


def _parse_json(file: Path) -> Any:
    depth_error = UserError(f"{file}: over the limit of {MAX_NESTING_DEPTH} levels of nesting")
    try:
        document = json.loads(read_bytes(file, MAX_TABLE_BYTES))
    except RecursionError:
        raise depth_error from None
    except ValueError as error:
        raise UserError(f"{file}: not valid JSON: {error}") from error
    level = [document]
    for _ in range(MAX_NESTING_DEPTH + 1):
        level = gc.get_referents(*level)  # the items of its lists and dicts, in one C call
    if level:
        raise depth_error
    return document


def _read_document(document: Any, file: Path, index: DatasetIndex, label_set: LabelSet) -> None:
    categories = _index_by_id(document.get("categories", []), file, "categories")
    names = {key: str(category["name"] or "").strip() for key, category in categories.items()}
    if not names and document["annotations"]:
        raise UserError(f"{file}: has no `categories` to name its classes")
    # Roboflow adds a parent category, which is named after the project.
    parents = {
        c.get("supercategory") for c in categories.values() if c.get("supercategory") != c["name"]
    }
    label_set.declared_classes.update(set(names.values()) - parents)

    images = _index_by_id(document["images"], file, "images")
    split = infer_split_from_file(file)
    labels_by_id = {key: ImageLabels(f"{file}, image {key}", split=split) for key in images}
    for position, annotation in enumerate(document["annotations"]):
        location = f"{file}, annotation {annotation.get('id', position)}"
        if (labels := labels_by_id.get(str(annotation["image_id"]))) is None:
            label_set.problems.append(f"{location}: no image has the id {annotation['image_id']}")
            continue
        try:
            labels.add_box(*_parse_annotation(annotation, names), location)
        except ValueError as error:
            labels.record_error(location, error)

    for key, entry in images.items():
        labels = labels_by_id[key]
        try:
            labels.size_wh = parse_image_size(entry.get("width"), entry.get("height"))
            if entry.keys() >= EXPORT_KEYS:
                labels.capture_metadata = parse_exported_metadata(entry)
        except ValueError as error:
            labels.record_error(labels.location, error)
        if "labelled_classes" in entry:
            labels.only = tuple(map(str, entry["labelled_classes"]))
        try:
            label_set.attach_labels(index.find_image(str(entry["file_name"]), file), labels)
        except ValueError as error:
            label_set.problems.append(f"{labels.location}: {error}")


def _index_by_id(entries: list[Any], file: Path, section: str) -> dict[str, dict[str, Any]]:
    indexed: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if indexed.setdefault(str(entry["id"]), entry) != entry:
            raise UserError(f"{file}: two {section} have the id {entry['id']}")
    return indexed


def _parse_annotation(annotation: Any, names: dict[str, str]) -> tuple[str, tuple[float, ...]]:
    category = str(annotation.get("category_id"))
    if category not in names:
        raise ValueError(f"no category has the id {category}")
    box = annotation.get("bbox")
    if not isinstance(box, list) or len(box) != 4:
        raise ValueError("expected a bbox of 4 numbers")
    x, y, w, h = parse_numbers(box, "bbox")
    return names[category], (x, y, x + w, y + h)
