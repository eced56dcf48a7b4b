"""The checks whose failure stops the pipeline, and one on val and test that only warns."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from great_expectations.expectations import ExpectColumnValuesToMatchRegex

from firemlops.core.files import compute_file_sha256
from firemlops.core.parallel import map_capturing_errors
from firemlops.data.catalog.box_agreement import do_labels_agree
from firemlops.data.catalog.records import EVALUATION_SPLITS, LABELLED_SPLITS, Record
from firemlops.data.validation.settings import ChecksSettings
from firemlops.data.validation.table import CheckTable, describe_record, expect_range, expect_values

_FIX = "(`firemlops remove` one source and import it again)"
_PATH_PATTERN = r"^data/sources/[^/.][^/]*/images/[^/]+$"


def build_schema_checks(records: Sequence[Record], root: Path) -> CheckTable:
    def is_intact(record: Record) -> bool:
        file = root / record.path
        return file.is_file() and compute_file_sha256(file) == record.sha256

    columns: dict[str, Sequence[Any]] = {
        "path": [record.path for record in records],
        "side": [min(record.width, record.height) for record in records],
        "intact": map_capturing_errors(is_intact, records),
        "has_labels": [r.boxes is not None or r.split not in LABELLED_SPLITS for r in records],
    }
    path_rule = "Images must lie in a source"
    rules = [
        ExpectColumnValuesToMatchRegex(column="path", regex=_PATH_PATTERN, description=path_rule),
        expect_range("side", "Images must have a size", low=1),
        expect_values("intact", "Images must be as imported (`dvc checkout` restores them)"),
        expect_values("has_labels", "Images in train, val and test must have labels"),
    ]
    return CheckTable("Schema", columns, lambda row: describe_record(records[row]), rules)


def build_box_checks(labelled: Sequence[Record], classes: Sequence[str]) -> CheckTable:
    rows = [(box, record) for record in labelled for box in record.boxes or ()]
    columns: dict[str, Sequence[Any]] = {
        "label": [box.label for box, _ in rows],
        "has_area": [box.has_area for box, _ in rows],
        "margin": [min(b.x1, b.y1, r.width - b.x2, r.height - b.y2) for b, r in rows],
    }
    rules = [
        expect_values("label", f"Boxes must be of the classes {', '.join(classes)}", classes),
        expect_values("has_area", "Boxes must have an area"),
        expect_range("margin", "Boxes must lie inside their image", low=0),
    ]
    return CheckTable(
        "Boxes", columns, lambda i: f"{rows[i][0].label} in {describe_record(rows[i][1])}", rules
    )


def build_duplicate_checks(imported: Sequence[Record]) -> CheckTable:
    """Import rejects such conflicts, but two clones can each import an image and then be merged."""
    labelled = [record for record in imported if record.boxes is not None]
    hashes = [record.sha256 for record in labelled]
    columns: dict[str, Sequence[Any]] = {
        "agree": [
            all(do_labels_agree(record.boxes, boxes) for boxes in copies)
            for record, copies in zip(
                labelled, _group_field(labelled, hashes, "boxes"), strict=True
            )
        ],
        "splits": [len(splits - {"held"}) for splits in _group_field(labelled, hashes, "split")],
    }
    rules = [
        expect_values("agree", f"Copies of an image must have labels that agree {_FIX}"),
        expect_range("splits", f"Copies of an image must be in one split {_FIX}", high=1),
    ]
    return CheckTable("Duplicates", columns, lambda row: describe_record(labelled[row]), rules)


def build_leakage_checks(labelled: Sequence[Record]) -> CheckTable:
    sequences = [(r.camera, r.sequence) if r.sequence else r.sha256 for r in labelled]
    group_splits = _group_field(labelled, [record.group for record in labelled], "split")
    sequence_splits = _group_field(labelled, sequences, "split")
    columns: dict[str, Sequence[Any]] = {
        "group": [not splits > {"train"} for splits in group_splits],
        "sequence": [not splits > {"train"} for splits in sequence_splits],
        "val": [not splits >= EVALUATION_SPLITS for splits in group_splits],
    }
    rules = [
        expect_values("group", f"A scene in val or test must not be in train {_FIX}"),
        expect_values("sequence", f"A sequence in val or test must not be in train {_FIX}"),
        expect_values("val", "A scene should not be in both val and test", severity="warning"),
    ]
    row_names = [f"{describe_record(record)} in {record.split}" for record in labelled]
    return CheckTable("Leakage", columns, lambda row: row_names[row], rules)


def build_count_checks(
    labelled: Sequence[Record],
    classes: Sequence[str],
    settings: ChecksSettings,
    gate_support: Mapping[str, int],
    min_gate_support: int,
) -> CheckTable:
    """Each row holds one count, in the column that checks it; its other columns are NaN."""
    images = Counter(record.split for record in labelled)
    boxes = Counter((record.split, box.label) for record in labelled for box in record.boxes or ())
    negatives = sum(record.split == "train" and not record.boxes for record in labelled)
    fraction = negatives / max(images["train"], 1)
    rows: list[tuple[str, str, float]] = [(f"train has {fraction:.0%}", "negatives", fraction)]
    for split in LABELLED_SPLITS:
        column = "train_images" if split == "train" else "eval_images"
        rows.append((f"{split} has {images[split]}", column, images[split]))
        for label in classes:
            count = boxes[split, label]
            rows.append((f"{split} has {count} of {label}", "boxes_per_class", count))
    rows += [(f"test has {count} {name}", "support", count) for name, count in gate_support.items()]

    def expect_minimum(column: str, subject: str) -> Any:
        minimum = getattr(settings, f"min_{column}")
        rule = f"{subject} must number {minimum} or more (checks.min_{column})"
        return expect_range(column, rule, minimum)

    limit = settings.max_negative_share
    support_rule = f"Each gated metric must have {min_gate_support} or more cases in test"
    negatives_rule = f"At most {limit:.0%} of train may be negatives"
    rules = [
        expect_minimum("train_images", "Images in train"),
        expect_minimum("eval_images", "Images in each of val and test"),
        expect_minimum("boxes_per_class", "Boxes of each class in each split"),
        expect_range("support", f"{support_rule} (gate.min_cases)", min_gate_support),
        expect_range("negatives", f"{negatives_rule} (checks.max_negative_share)", high=limit),
    ]
    columns: dict[str, Sequence[Any]] = {
        rule.column: [value if column == rule.column else float("nan") for _, column, value in rows]
        for rule in rules
    }
    return CheckTable("Counts", columns, lambda row: rows[row][0], rules)


def _group_field(records: Sequence[Record], keys: Sequence[Hashable], field: str) -> list[set[Any]]:
    """For each record, return the values of `field` in all the records that have the same key."""
    values_by_key = defaultdict(set)
    for key, record in zip(keys, records, strict=True):
        values_by_key[key].add(getattr(record, field))
    return [values_by_key[key] for key in keys]
