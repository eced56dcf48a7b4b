"""The fields of the queue's FiftyOne dataset, and the migration from format 2."""

from typing import Any

import fiftyone as fo

from firemlops.curation.verdict_rules import ReviewState, compute_fingerprint
from firemlops.data.catalog import verdicts
from firemlops.data.catalog.builder import DataSnapshot
from firemlops.data.catalog.records import read_rows
from firemlops.errors import UserError
from firemlops.review import samples, views
from firemlops.workspace import Workspace

QUEUE_FORMAT = 3


def migrate_dataset(dataset: Any, workspace: Workspace, snapshot: DataSnapshot) -> None:
    """Bring an empty dataset or an older queue to `QUEUE_FORMAT`. It can resume after a kill."""
    if (version := dataset.info.get("format")) == QUEUE_FORMAT:
        return
    if version != 2 and (version is not None or len(dataset)):
        raise UserError(
            f"the FiftyOne dataset '{dataset.name}' has format={version}, but this release reads "
            f"queues of format 2 or {QUEUE_FORMAT}. Use the release that wrote it, or rename it"
        )
    for field in (*samples.STRING_FIELDS, "why"):
        dataset.add_sample_field(field, fo.StringField)
    for field in ("model_version", "count"):
        dataset.add_sample_field(field, fo.IntField)
    dataset.add_sample_field("reviewed_at", fo.DateTimeField)
    for field in ("reasons", "classes"):
        dataset.add_sample_field(field, fo.ListField, subfield=fo.StringField)
    for field in samples.LABEL_FIELDS:
        dataset.add_sample_field(field, fo.EmbeddedDocumentField, fo.Detections)

    file_names = {
        (verdict.sha256, compute_fingerprint(verdict)): file.name
        for file in verdicts.list_verdict_files(workspace.verdicts)
        for verdict in read_rows(file, verdicts.ReviewAnnotation)
    }
    for sample in dataset.exists("imported_labels", False):
        labels = _infer_imported_labels(samples.read_state(sample), snapshot)
        sample.imported_labels = samples.serialize_value("imported_labels", labels)
        sample.classes = dataset.default_classes or workspace.params.classes
        sample.synced_file = file_names.get((sample.sha256, sample.synced_labels))
        sample.save()
    views.configure_app(dataset)
    dataset.info = {"root": str(workspace.root)} | dataset.info | {"format": QUEUE_FORMAT}
    dataset.save()


def _infer_imported_labels(state: ReviewState, snapshot: DataSnapshot) -> verdicts.ImportedLabels:
    """Use the queued labels or, if a verdict had replaced them, the current imported labels."""
    if state.split == "pool":
        return "unlabelled"
    if state.verdict_before and state.sha256 in snapshot.imported:
        return verdicts.get_imported_labels(snapshot.imported[state.sha256])
    return state.labels_before
