"""Writes train, val and test as a COCO or a YOLO dataset."""

import csv
import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from ruamel.yaml import YAML

from firemlops.core.files import write_json
from firemlops.data.catalog.records import LABELLED_SPLITS, Record
from firemlops.data.formats.capture_metadata import ExportedMetadata
from firemlops.errors import UserError

Partitions = Mapping[str, Sequence[Record]]  # by a name such as `val` or `fold1-train`
_COLUMNS = ("file_name", "source", "source_path", *ExportedMetadata.model_fields)


def write_dataset(
    records: Sequence[Record],
    root: Path,
    directory: Path,
    format: str,
    classes: Sequence[str],
    fold_by_group: Mapping[str, int],
) -> dict[str, int]:
    """Create `directory` atomically from images under `root`. Return each partition's size."""
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise UserError(f"{directory} is not an empty directory. Give `export` a new or empty one")
    splits: Partitions = {s: [r for r in records if r.split == s] for s in LABELLED_SPLITS}
    labels = {box.label for members in splits.values() for r in members for box in r.boxes or ()}
    if unknown := labels - set(classes):
        raise UserError(f"the data has boxes of '{min(unknown)}', which params.yaml does not list")
    candidates, folds = [*splits["train"], *splits["val"]], {}
    for fold in sorted(set(fold_by_group.values())):
        folds[f"fold{fold}-train"] = [r for r in candidates if fold_by_group[r.group] != fold]
        folds[f"fold{fold}-val"] = [r for r in candidates if fold_by_group[r.group] == fold]

    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", dir=directory.parent) as temporary_directory:
        staged = Path(temporary_directory, "dataset")
        for split, members in splits.items():
            (staged / "images" / split).mkdir(parents=True)
            for record in members:
                shutil.copyfile(root / record.path, staged / _get_export_path(record))
        (_write_coco if format == "coco" else _write_yolo)(staged, splits, folds, classes)
        staged.replace(directory)
    return {name: len(members) for name, members in {**splits, **folds}.items()}


def _get_export_path(record: Record) -> str:
    return f"images/{record.split}/{PurePosixPath(record.path).name}"


def _write_coco(root: Path, splits: Partitions, folds: Partitions, classes: Sequence[str]) -> None:
    categories = [{"id": index, "name": name} for index, name in enumerate(classes, start=1)]
    for name, records in {**splits, **folds}.items():
        images, annotations = [], list[dict[str, Any]]()
        for image_id, record in enumerate(records, start=1):
            image = {"id": image_id, "width": record.width, "height": record.height}
            source_name = PurePosixPath(record.name).name
            images.append(image | {"source_name": source_name} | _describe_image(record, classes))
            for box in record.boxes or ():
                annotation = {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": classes.index(box.label) + 1,
                    "bbox": [box.x1, box.y1, round(box.x2 - box.x1, 2), round(box.y2 - box.y1, 2)],
                    "area": round(box.area, 2),
                    "iscrowd": 0,
                }
                annotations.append(annotation)
        document = {"images": images, "annotations": annotations, "categories": categories}
        write_json(root / f"{name}.json", {"info": {}, **document})


def _describe_image(record: Record, classes: Sequence[str]) -> dict[str, Any]:
    """Return the non-empty fields of `record` for which neither format has a standard field."""
    fields = {
        "file_name": _get_export_path(record),
        "source": record.source,
        "source_path": record.name,
        **record.model_dump(mode="json", include=set(ExportedMetadata.model_fields)),
        "metadata": dict(record.metadata) or None,
        # `only` may name a class that params.yaml has since dropped.
        "labelled_classes": [name for name in record.only or () if name in classes] or record.only,
    }
    return {key: value for key, value in fields.items() if value is not None}


def _write_yolo(root: Path, splits: Partitions, folds: Partitions, classes: Sequence[str]) -> None:
    config = {**{s: f"images/{s}" for s in splits}, "names": dict(enumerate(classes))}
    YAML().dump(config, root / "data.yaml")
    for name, records in folds.items():
        (root / f"{name}.txt").write_text("".join(f"./{_get_export_path(r)}\n" for r in records))
    for fold in {name.partition("-")[0] for name in folds}:
        image_lists = {split: f"{fold}-{split}.txt" for split in ("train", "val")}
        YAML().dump(config | image_lists, root / f"{fold}.yaml")

    with (root / "metadata.csv").open("w", newline="", encoding="utf-8") as table:
        writer = csv.DictWriter(table, (*_COLUMNS, "labelled_classes"))
        writer.writeheader()
        for split, records in splits.items():
            (root / "labels" / split).mkdir(parents=True)
            for record in records:
                file = root / "labels" / split / f"{PurePosixPath(record.path).stem}.txt"
                file.write_text(_format_yolo_rows(record, classes))
                row = _describe_image(record, classes)
                row["labelled_classes"] = "+".join(row.get("labelled_classes", ()))
                row["metadata"] = json.dumps(row["metadata"]) if record.metadata else ""
                writer.writerow(row)


def _format_yolo_rows(record: Record, classes: Sequence[str]) -> str:
    rows, sides = "", (record.width, record.height) * 2
    for label, x1, y1, x2, y2 in record.boxes or ():
        pixels = ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)
        normalized = (f"{value / side:.8f}" for value, side in zip(pixels, sides, strict=True))
        rows += f"{classes.index(label)} {' '.join(normalized)}\n"
    return rows
