"""How a verdict changes a queued image's state, and how that state converts to a stored verdict."""

import getpass
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import get_args

from firemlops.core.files import compute_json_digest
from firemlops.curation.error_comparison import find_unmatched_boxes
from firemlops.data.catalog.box_agreement import LOOSE_IOU
from firemlops.data.catalog.records import Box
from firemlops.data.catalog.verdicts import (
    FalseAlarmCause,
    ImportedLabels,
    ReviewAnnotation,
    VerdictKind,
)
from firemlops.errors import UserError

_POSITIVE_KINDS = ("fire", "harmless")


@dataclass(frozen=True)
class ReviewState:
    """A queued image. Each attribute but the last three is named after its stored field."""

    sha256: str
    name: str
    path: str
    split: str
    camera: str | None
    model_version: int
    classes: list[str]  # those that the verdict covers
    imported_labels: ImportedLabels  # when the image was queued
    verdict_before: ReviewAnnotation | None = None  # when the image was queued
    verdict: VerdictKind | None = None  # the last button pressed
    cause: FalseAlarmCause | None = None
    reviewed_by: str | None = None
    reviewed_at: datetime | None = None
    synced_labels: str | None = None  # the fingerprint of the last synced verdict
    synced_file: str | None = None  # the name of the file that it was written to
    # The four sets of boxes are sorted.
    ground_truth: tuple[Box, ...] = ()  # the only boxes that a reviewer edits
    labels_before: tuple[Box, ...] = ()  # `ground_truth` when the image was queued
    predictions: tuple[Box, ...] = ()  # the alarms of `model_version`
    candidate: tuple[Box, ...] = ()  # the alarms of a candidate that was not promoted
    is_reviewed: bool = False  # the reviewer has declared `ground_truth` complete
    confirmed: frozenset[Box] = frozenset()  # labels that a verdict on the image must keep
    rejected: frozenset[Box] = frozenset()  # suggestions that a verdict on the image must not add


def give_verdict(
    state: ReviewState,
    kind: VerdictKind,
    cause: FalseAlarmCause | None,
    classes: list[str],
    selected: Collection[Box] = (),
) -> ReviewState:
    """Apply `kind` to the whole image, or only to the `selected` boxes."""
    if selected:
        state = _apply_to_boxes(state, kind, set(selected))
    elif kind in (*_POSITIVE_KINDS, "false_alarm") and not _has_manual_edits(state):
        state = replace(state, ground_truth=_get_default_labels(state, kind))
    elif kind == "false_alarm":
        state = _reject_boxes(state, _get_suggestions(state) - state.confirmed)
    if state.classes != classes:  # the same verdict now covers other classes, so it is synced again
        state = replace(state, classes=classes, synced_file=None)
    if not selected or kind == "unsure":
        needs_boxes = kind in _POSITIVE_KINDS and not state.ground_truth
        state = replace(state, is_reviewed=kind != "unsure" and not needs_boxes)
    cause = cause or (state.cause if selected or kind == "label_right" else None)
    user, now = getpass.getuser(), datetime.now(UTC)
    return replace(state, verdict=kind, cause=cause, reviewed_by=user, reviewed_at=now)


def restore_state(state: ReviewState, verdict: ReviewAnnotation | None = None) -> ReviewState:
    """Return to the state in which the image was queued, or to an earlier `verdict`."""
    return replace(
        state,
        ground_truth=tuple(sorted(verdict.boxes)) if verdict else state.labels_before,
        verdict=verdict.kind if verdict else None,
        is_reviewed=bool(verdict and verdict.complete),
        confirmed=frozenset(),
        rejected=frozenset(),
        cause=verdict.cause if verdict else None,
        reviewed_by=verdict.reviewed_by if verdict else None,
        reviewed_at=verdict.reviewed_at if verdict else None,
    )


def has_review(state: ReviewState) -> bool:
    return bool(state.is_reviewed or state.verdict or state.ground_truth != state.labels_before)


def build_verdict(state: ReviewState, classes: Sequence[str]) -> ReviewAnnotation | None:
    """Return None for an image with no review. Raises `UserError` for an invalid one."""
    if not has_review(state):
        return None
    # A box that was queued stays valid after its class is removed from `classes`.
    queued_classes = (box.label for box in state.labels_before + state.predictions)
    boxes = _validate_boxes(state.ground_truth, [*queued_classes, *state.classes, *classes])
    kind = state.verdict or "edited"
    if kind not in get_args(VerdictKind) or state.cause not in (*get_args(FalseAlarmCause), None):
        raise UserError(f"no button sets verdict={kind!r}, cause={state.cause!r}; press one")
    # A labelled image had all its labels, and still has after a correction.
    is_complete = state.is_reviewed or not (state.split == "pool" or kind == "unsure")
    if kind in _POSITIVE_KINDS and not boxes:
        is_complete = False  # real smoke, harmless or not, never becomes a negative
    if kind == "unsure" and state.is_reviewed:
        kind = "edited"
    if not is_complete and state.verdict_before and state.verdict_before.complete:
        boxes, is_complete, kind = state.verdict_before.boxes, True, "unsure"  # keep its correction
    drawn_classes = [box.label for box in boxes if box.label in classes]
    return ReviewAnnotation(
        sha256=state.sha256,
        boxes=boxes,
        synced_by=getpass.getuser(),
        synced_at=datetime.now(UTC),
        model_version=state.model_version,
        kind=kind,
        cause=state.cause,
        complete=is_complete,
        predicted=state.predictions,
        reviewed_by=state.reviewed_by,
        reviewed_at=state.reviewed_at,
        classes=tuple(dict.fromkeys([*state.classes, *drawn_classes])),
        imported_labels=state.imported_labels,
    )


def compute_fingerprint(verdict: ReviewAnnotation | None) -> str | None:
    """Queues store the result, so a change would sync every review again."""
    if verdict is None:
        return None
    return compute_json_digest([verdict.boxes, verdict.kind, verdict.cause, verdict.complete])


def _validate_boxes(boxes: Sequence[Box], classes: Sequence[str]) -> tuple[Box, ...]:
    """Return `boxes` with each label spelled as in `classes`."""
    classes_by_key, validated = {name.casefold(): name for name in classes}, []
    for box in boxes:
        if not (label := classes_by_key.get(box.label.strip().casefold())):
            raise UserError(f"the label {box.label!r} is not one of {sorted(set(classes))}")
        if not box.has_area:
            raise UserError(f"a {label} box has no area inside the image; resize or delete it")
        validated.append(box._replace(label=label))
    return tuple(sorted(validated))


def _get_suggestions(state: ReviewState) -> set[Box]:
    """Return the boxes that came from a model, as opposed to labels and drawn boxes."""
    queued, predicted = set(state.labels_before), {*state.predictions, *state.candidate}
    if state.split != "pool":
        return predicted - queued
    return predicted if state.verdict_before else predicted | queued


def _get_default_labels(state: ReviewState, kind: VerdictKind | None) -> tuple[Box, ...]:
    """Return the labels that `kind` gives an image whose boxes have not been edited."""
    removed = _get_suggestions(state) if kind == "false_alarm" else state.rejected
    labels = [box for box in state.labels_before if box not in removed]
    if kind in _POSITIVE_KINDS and state.split != "pool":  # a pool frame is queued with its alarms
        alarms = [box for box in state.predictions if box not in state.rejected]
        labels += find_unmatched_boxes(alarms, labels, LOOSE_IOU)
    return tuple(sorted(labels))


def _has_manual_edits(state: ReviewState) -> bool:
    """Whether `ground_truth` is anything but the result of the last verdict on the whole image."""
    return bool(state.confirmed) or state.ground_truth != _get_default_labels(state, state.verdict)


def _apply_to_boxes(state: ReviewState, kind: VerdictKind, selected: set[Box]) -> ReviewState:
    if kind == "false_alarm":
        if not (alarms := selected & _get_suggestions(state)):
            raise UserError("a label is not an alarm; to remove one, delete it under Annotate")
        return _reject_boxes(state, alarms)
    if kind not in _POSITIVE_KINDS:
        return state
    labels = list(state.ground_truth)
    for box in sorted(selected):
        labels += find_unmatched_boxes([box], labels, LOOSE_IOU)
    confirmed = state.confirmed | selected.intersection(labels)
    return replace(state, ground_truth=tuple(sorted(labels)), confirmed=confirmed)


def _reject_boxes(state: ReviewState, boxes: set[Box]) -> ReviewState:
    labels = tuple(box for box in state.ground_truth if box not in boxes)
    confirmed, rejected = state.confirmed - boxes, state.rejected | boxes
    return replace(state, ground_truth=labels, confirmed=confirmed, rejected=rejected)
