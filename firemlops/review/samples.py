"""Reads a `ReviewState` from a FiftyOne sample, and writes one back."""

from collections.abc import Iterable, Sequence
from datetime import UTC
from typing import Any

import fiftyone as fo
from pydantic import TypeAdapter

from firemlops.curation.verdict_rules import ReviewState
from firemlops.data.catalog.records import Box
from firemlops.data.catalog.verdicts import ImportedLabels, ReviewAnnotation
from firemlops.review.labels import convert_to_fiftyone_label, list_detections

REVIEWED = "reviewed"  # the sample tag of `ReviewState.is_reviewed`
TRUTH, BEFORE, CHAMPION, CANDIDATE = "ground_truth", "labels_before", "predictions", "candidate"
# Each label field, with the tag that marks its boxes in the `ReviewState` set of the same name.
LABEL_FIELDS = {TRUTH: "confirmed", CHAMPION: "rejected", CANDIDATE: "rejected", BEFORE: "rejected"}
STRING_FIELDS = (
    *("sha256", "name", "path", "split", "camera", "verdict", "cause", "reviewed_by"),
    *("verdict_before", "imported_labels", "synced_labels", "synced_file"),
)
VALUE_FIELDS = (*STRING_FIELDS, "model_version", "reviewed_at", "classes")
_JSON_FIELDS: dict[str, TypeAdapter[Any]] = {
    "verdict_before": TypeAdapter(ReviewAnnotation),
    "imported_labels": TypeAdapter(ImportedLabels),
}


def parse_state(values: Iterable[Any], **attributes: Any) -> ReviewState:
    """Build a state from the stored `values` of `VALUE_FIELDS`, and any other `attributes`."""
    fields = dict(zip(VALUE_FIELDS, values, strict=True))
    for name, adapter in _JSON_FIELDS.items():
        fields[name] = adapter.validate_json(fields[name]) if fields[name] else None
    if (time := fields["reviewed_at"]) and not time.tzinfo:
        fields["reviewed_at"] = time.replace(tzinfo=UTC)
    fields["classes"] = list(fields["classes"] or ())
    return ReviewState(**fields, **attributes)


def read_state(sample: Any) -> ReviewState:
    attributes: dict[str, Any] = dict.fromkeys(LABEL_FIELDS.values(), frozenset())
    for field, tag in LABEL_FIELDS.items():
        pairs = list_detections(sample, field)
        attributes[field] = tuple(sorted(box for box, _ in pairs))
        attributes[tag] |= {box for box, detection in pairs if tag in detection.tags}
    values = (sample[field] for field in VALUE_FIELDS)
    return parse_state(values, is_reviewed=REVIEWED in sample.tags, **attributes)


def write_state(sample: Any, state: ReviewState) -> None:
    """Set only what differs, so that the caller's `save` keeps concurrent edits to the rest."""
    stored = read_state(sample)
    for field in VALUE_FIELDS:
        if (value := getattr(state, field)) != getattr(stored, field):
            sample[field] = serialize_value(field, value)
    for field, tag in LABEL_FIELDS.items():
        if (boxes := getattr(state, field)) != getattr(stored, field):
            _write_boxes(sample, field, boxes)
        for box, detection in list_detections(sample, field):
            _set_tag(detection, tag, box in getattr(state, tag))
    _set_tag(sample, REVIEWED, state.is_reviewed)


def serialize_value(field: str, value: Any) -> Any:
    is_json = field in _JSON_FIELDS and value is not None
    return _JSON_FIELDS[field].dump_json(value).decode() if is_json else value


def _write_boxes(sample: Any, field: str, boxes: Sequence[Box]) -> None:
    """An unchanged box keeps its detection, with the id that the App refers to."""
    existing = dict(list_detections(sample, field))
    label = convert_to_fiftyone_label(boxes, sample.metadata.width, sample.metadata.height)
    pairs = zip(boxes, label.detections, strict=True)
    sample[field] = fo.Detections(detections=[existing.pop(box, new) for box, new in pairs])


def _set_tag(document: Any, tag: str, is_tagged: bool) -> None:
    if (tag in document.tags) != is_tagged:
        document.tags = [other for other in document.tags if other != tag] + [tag] * is_tagged
