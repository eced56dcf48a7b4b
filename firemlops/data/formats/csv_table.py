"""Roboflow's and TensorFlow's CSV: a row for each box, in pixels."""

from collections.abc import Sequence

from firemlops.data.formats.dataset_index import DatasetIndex, infer_split_from_file
from firemlops.data.formats.raw_labels import ImageLabels, LabelSet, parse_image_size, parse_numbers
from firemlops.data.formats.text_files import read_table
from firemlops.data.formats.voc import CORNERS
from firemlops.errors import UserError

_COLUMNS = ("filename", "class", *CORNERS)


def read_csv_labels(index: DatasetIndex, class_names: Sequence[str] | None) -> LabelSet:
    label_set = LabelSet()
    for file in index.list_files(".csv", ".tsv"):
        columns, rows = read_table(file, CORNERS)
        if not columns:
            continue
        if missing := [name for name in _COLUMNS if name not in columns]:
            raise UserError(f"{file}: has no '{missing[0]}' column")
        label_set.files.add(file)
        by_name: dict[str, ImageLabels] = {}
        split = infer_split_from_file(file)
        for location, row in rows:
            labels = by_name.setdefault(row.get("filename", ""), ImageLabels(location, split=split))
            try:
                _add_row(row, labels, location)
            except ValueError as error:
                labels.record_error(location, error)
        for name, labels in by_name.items():
            try:
                label_set.attach_labels(index.find_image(name, file), labels)
            except ValueError as error:
                label_set.problems.append(f"{labels.location}: {error}")
    return label_set


def _add_row(row: dict[str, str], labels: ImageLabels, location: str) -> None:
    if not row.keys() >= set(_COLUMNS):
        raise ValueError("expected one value for each column")
    labels.size_wh = parse_image_size(row.get("width"), row.get("height")) or labels.size_wh
    corners = [row[corner] for corner in CORNERS]
    # A row with a file name and no box marks a negative.
    if row["class"] or any(corners):
        labels.add_box(row["class"], parse_numbers(corners, ", ".join(CORNERS)), location)
