"""Reviewers' verdicts, stored in append-only files. An image's latest row is the active one."""

import getpass
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal
from uuid import uuid4

from firemlops.data.catalog.box_agreement import do_labels_agree
from firemlops.data.catalog.records import Box, Record, Row, RowFormat, read_rows, write_rows

# `edited`: boxes or tag changed without a button. `withdrawn` cancels the image's previous rows.
VerdictKind = Literal[
    "fire", "false_alarm", "harmless", "label_right", "unsure", "edited", "withdrawn"
]
FalseAlarmCause = Literal["cloud", "fog", "sun", "lamp", "reflection", "other"]
ImportedLabels = tuple[Box, ...] | Literal["unlabelled"]
_ROUNDING_PIXELS = 0.5  # the same labels, imported from another file format, differ by less


class ReviewAnnotation(Row):
    format: RowFormat = 3
    sha256: str
    boxes: tuple[Box, ...]
    synced_by: str
    synced_at: datetime
    model_version: int  # the model whose error put the image in the queue
    kind: VerdictKind = "edited"
    cause: FalseAlarmCause | None = None
    complete: bool = True  # whether `boxes` covers every object in the image
    predicted: tuple[Box, ...] | None = None  # that model's detections above its thresholds
    reviewed_by: str | None = None  # set, with `reviewed_at`, if a button was pressed
    reviewed_at: datetime | None = None
    # The workspace's classes and the image's imported labels at review time. None in format 2.
    classes: tuple[str, ...] | None = None
    imported_labels: ImportedLabels | None = None
    undoes: str | None = None  # the name of the verdict file that `review --undo` reverted

    def applies_to(self, record: Record) -> bool:
        """Whether `record`, as imported, still has the labels that were reviewed."""
        return self.imported_labels is None or has_same_labels(self.imported_labels, record)

    @property
    def is_model_error(self) -> bool:
        is_certain = self.complete and self.kind != "unsure"
        return is_certain and not do_labels_agree(self.boxes, self.predicted)


def get_imported_labels(record: Record) -> ImportedLabels:
    return "unlabelled" if record.boxes is None else record.boxes


def has_same_labels(labels: ImportedLabels, record: Record) -> bool:
    """Whether `record` has exactly `labels`, apart from order and rounding."""
    if labels == "unlabelled" or record.boxes is None:
        return labels == get_imported_labels(record)
    return all(
        any(a.label == b.label and math.dist(a[1:], b[1:]) <= _ROUNDING_PIXELS for b in second)
        for first, second in ((labels, record.boxes), (record.boxes, labels))
        for a in first
    )


def build_undo_verdict(
    sha256: str, model_version: int, previous: ReviewAnnotation | None, undoes: str | None = None
) -> ReviewAnnotation:
    """Return a row that restores `previous`, or withdraws the verdict if there is none."""
    sync_fields = {"synced_by": getpass.getuser(), "synced_at": datetime.now(UTC), "undoes": undoes}
    withdrawal = {"sha256": sha256, "boxes": (), "kind": "withdrawn", "complete": False}
    fields = previous.model_dump() if previous else withdrawal | {"model_version": model_version}
    return ReviewAnnotation.model_validate(fields | sync_fields)


def list_verdict_files(directory: Path) -> list[Path]:
    """Return one file for each sync, oldest first."""
    return sorted(directory.glob("*.jsonl"))


def read_active_verdicts(files: Sequence[Path]) -> dict[str, ReviewAnnotation]:
    latest = {row.sha256: row for file in files for row in read_rows(file, ReviewAnnotation)}
    return {sha256: verdict for sha256, verdict in latest.items() if verdict.kind != "withdrawn"}


def list_undoable_files(directory: Path) -> list[Path]:
    """Return the files of the syncs that have not been undone, oldest first."""
    files, excluded = list_verdict_files(directory), set[str]()
    for file in files:
        if undone := {row.undoes for row in read_rows(file, ReviewAnnotation) if row.undoes}:
            excluded |= {file.name, *undone}
    return [file for file in files if file.name not in excluded]


def load_active_verdicts(directory: Path) -> dict[str, ReviewAnnotation]:
    return read_active_verdicts(list_verdict_files(directory))


def append_verdicts(directory: Path, verdicts: Sequence[ReviewAnnotation]) -> str:
    """Write `verdicts` to a new file in `directory`, and return its name."""
    name = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}-{uuid4().hex[:8]}.jsonl"
    write_rows(directory / name, verdicts)
    return name
