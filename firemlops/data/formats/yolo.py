"""YOLO: a text file for each image, in the Ultralytics, Roboflow or labelImg layout."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from firemlops.core.yaml_files import read_yaml
from firemlops.data.catalog.records import LABELLED_SPLITS, Split
from firemlops.data.formats.dataset_index import DatasetIndex
from firemlops.data.formats.raw_labels import ImageLabels, LabelSet, parse_numbers
from firemlops.data.formats.text_files import read_list, read_text
from firemlops.errors import UserError

_CLASS_LISTS = ("classes.txt", "labels/classes.txt", "obj.names", "_darknet.labels")


def find_label_files(index: DatasetIndex) -> dict[Path, Path]:
    """Search the path with `labels` for `images`, the image's directory, then its `labels/`."""
    by_stem = {(*index.get_relative_parts(f)[:-1], f.stem): f for f in index.list_files(".txt")}
    label_files = {}
    for image in index.images if by_stem else ():
        parts = index.get_relative_parts(image)[:-1]
        candidates = [
            (*parts[:depth], labels, *parts[depth + 1 :])
            for depth in reversed(range(len(parts)))
            if parts[depth].lower() == "images"
            for labels in ("labels", "Labels", "LABELS")
        ]
        for directory in (*candidates, parts, (*parts, "labels")):
            if file := by_stem.get((*directory, image.stem)):
                label_files[image] = file
                break
    return label_files


def read_yolo(index: DatasetIndex, class_names: Sequence[str] | None) -> LabelSet:
    label_set = LabelSet()
    configs = _DatasetConfigs(index.root, label_set.files)
    for image, file in find_label_files(index).items():
        names = class_names or configs.get_class_names(file.parent)
        labels = label_set.by_image[image] = read_labels(file, names)
        labels.split = configs.get_split(image)
        label_set.declared_classes.update(names)
        label_set.files.add(file)
    return label_set


def read_labels(file: Path, names: Sequence[str]) -> ImageLabels:
    labels = ImageLabels(str(file), is_normalized=True)
    try:
        for number, line in enumerate(read_text(file).splitlines(), start=1):
            if line.strip():
                location = f"{file}, line {number}"
                labels.add_box(*_parse_row(line, names), location)
    except ValueError as error:
        labels.record_error(location, error)
    except UserError as error:
        labels.error_message = str(error)
    return labels


def _parse_row(line: str, names: Sequence[str]) -> tuple[str, tuple[float, ...]]:
    class_id, *values = parse_numbers(line.split(), "a class and a box, separated by spaces")
    if not (class_id.is_integer() and 0 <= class_id < len(names)):
        raise ValueError(f"class {class_id:g} is not one of 0 to {len(names) - 1}")
    if len(values) == 4:
        x, y, w, h = values
        xyxy = (x - w / 2, y - h / 2, x + w / 2, y + h / 2)
    elif len(values) >= 6 and len(values) % 2 == 0:
        xyxy = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
    else:
        raise ValueError(f"expected a class and 4 numbers, or a polygon; got {len(values)}")
    return names[int(class_id)], xyxy


class _DatasetConfigs:
    """Reads YAML files and class lists. A label file uses the one in its nearest ancestor."""

    def __init__(self, root: Path, files_read: set[Path]) -> None:
        self._root, self._files_read = root, files_read
        self._splits: dict[Path, Split] = {}
        self.get_class_names = cache(self._read_class_names)
        self._get_yaml_names = cache(self._read_yaml)
        self._get_inherited_split = cache(self._find_inherited_split)

    def get_split(self, image: Path) -> Split | None:
        return self._splits.get(image) or self._get_inherited_split(image.parent)

    def _find_inherited_split(self, directory: Path) -> Split | None:
        return next(filter(None, map(self._splits.get, self._list_ancestors(directory))), None)

    def _list_ancestors(self, directory: Path) -> list[Path]:
        return [path for path in (directory, *directory.parents) if path.is_relative_to(self._root)]

    def _read_class_names(self, directory: Path) -> list[str]:
        ancestors = self._list_ancestors(directory)
        if names := next(filter(None, map(self._get_yaml_names, ancestors)), None):
            return names
        for file in (path / name for path in ancestors for name in _CLASS_LISTS):
            if file.is_file() and (names := read_list(file)):
                self._files_read.add(file)
                return names
        raise UserError(
            f"{self._root}: no data.yaml or classes.txt names its classes. Add --classes with the "
            "names in the order of their ids, such as --classes smoke,fire"
        )

    def _read_yaml(self, directory: Path) -> list[str] | None:
        for file in sorted(directory.glob("[!.]*.y*ml"), key=lambda f: (f.stem != "data", f)):
            document = read_yaml(file)
            if isinstance(document, dict) and "names" in document:
                self._files_read.add(file)
                self._record_splits(file, document)
                return _parse_class_names(file, document["names"])
        return None

    def _record_splits(self, file: Path, document: dict[str, Any]) -> None:
        """Record the split of each directory or image in `document`. They need not exist."""
        # Val before test: a YAML that gives both the same directory has no test set of its own.
        for split in LABELLED_SPLITS:
            entries = document.get(split)
            for entry in entries if isinstance(entries, list) else [entries]:
                if not isinstance(entry, str):
                    continue
                path = file.parent / entry
                if path.suffix == ".txt" and path.is_file():
                    self._files_read.add(path)
                    self._splits |= {path.parent / line: split for line in read_list(path)}
                else:
                    self._splits.setdefault(path, split)


def _parse_class_names(file: Path, names: Any) -> list[str]:
    if isinstance(names, dict):
        numbered = {str(index): name for index, name in names.items()}
        if set(numbered) != {str(index) for index in range(len(names))}:
            raise UserError(f"{file}: the classes must be numbered from 0")
        names = [numbered[str(index)] for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str | int) for name in names):
        return []
    return [str(name).strip() for name in names]
