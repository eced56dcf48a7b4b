"""Builds the catalog: one record for each distinct image, with reviewers' verdicts applied."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from firemlops.data.catalog.records import EVALUATION_SPLITS, Record
from firemlops.data.catalog.verdicts import ReviewAnnotation


@dataclass(frozen=True)
class DataSnapshot:
    """The data that the review queue must agree with. Each mapping is keyed by `sha256`."""

    imported: dict[str, Record]  # before any verdict
    catalog: dict[str, Record]
    verdicts: dict[str, ReviewAnnotation]  # only those that apply to the imported labels


def build_catalog(
    imported: Sequence[Record], verdicts: Mapping[str, ReviewAnnotation], classes: Iterable[str]
) -> list[Record]:
    """Return one record for each image in `imported`, sorted by `sha256`."""
    by_hash: dict[str, Record] = {}
    merged_names = merge_groups(imported)
    for record in imported:
        # A pool frame may be imported again later, with labels.
        if record.sha256 not in by_hash or by_hash[record.sha256].boxes is None:
            if (group := merged_names.get(record.group, record.group)) != record.group:
                record = record.model_copy(update={"group": group})
            by_hash[record.sha256] = record

    evaluation_groups = {r.group for r in by_hash.values() if r.split in EVALUATION_SPLITS}
    catalog, current_classes = [], set(classes)
    for sha256, record in sorted(by_hash.items()):
        # A frame may have entered the pool before its group entered val or test.
        if record.split == "pool" and record.group in evaluation_groups:
            record = record.model_copy(update={"split": "held"})
        if (verdict := verdicts.get(sha256)) and verdict.complete and verdict.applies_to(record):
            record = apply_verdict(record, verdict)
        catalog.append(_exclude_added_classes(record, current_classes))
    return catalog


def build_snapshot(
    records: Sequence[Record], verdicts: Mapping[str, ReviewAnnotation], classes: Iterable[str]
) -> DataSnapshot:
    catalog = {record.sha256: record for record in build_catalog(records, verdicts, classes)}
    # Several sources may contain an image. The catalog's `path` identifies the one in use.
    imported = {r.sha256: r for r in records if r.path == catalog[r.sha256].path}
    applicable = {k: v for k, v in verdicts.items() if k in imported and v.applies_to(imported[k])}
    return DataSnapshot(imported, catalog, applicable)


def apply_verdict(record: Record, verdict: ReviewAnnotation) -> Record:
    # The review of a fire-only image does not cover smoke, or a class added after its import.
    labels = {box.label for box in verdict.boxes}
    classes = (record.boxes is None and verdict.classes) or record.classes or verdict.classes
    changes = {
        "boxes": verdict.boxes,
        "split": "train" if record.split == "pool" else record.split,
        "only": record.only and tuple(sorted({*record.only, *labels})),
        "classes": classes and tuple(sorted({*classes, *labels})),
        "tag": verdict.cause or record.tag,
        "hard": verdict.is_model_error,
    }
    return record.model_copy(update=changes)


def merge_groups(records: Iterable[Record]) -> dict[str, str]:
    """Map each group that `joins` connects to others to the merged group's name."""
    members: dict[str, set[str]] = {}
    for names in {(record.group, *record.joins) for record in records if record.joins}:
        component = set(names).union(*(members.get(name, ()) for name in names))
        members |= dict.fromkeys(component, component)
    return {name: min(component) for name, component in members.items()}


def _exclude_added_classes(record: Record, classes: set[str]) -> Record:
    """Mark `record` as unlabelled for the `classes` that were added after it was labelled."""
    if record.boxes is None or record.only or classes.issubset(record.classes or classes):
        return record
    return record.model_copy(update={"only": record.classes})
