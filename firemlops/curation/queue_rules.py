"""How a queued image starts, when its review must be synced, and when it is outdated."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from firemlops.curation import verdict_rules
from firemlops.curation.error_comparison import find_unmatched_boxes
from firemlops.curation.mining import Reason
from firemlops.curation.verdict_rules import ReviewState, compute_fingerprint, restore_state
from firemlops.data.catalog import verdicts
from firemlops.data.catalog.builder import DataSnapshot
from firemlops.data.catalog.records import Box
from firemlops.data.catalog.verdicts import ReviewAnnotation
from firemlops.errors import UserError


class QueueContext(NamedTuple):
    data: DataSnapshot
    classes: list[str]
    verdict_file_names: Collection[str]


class Reconciliation(NamedTuple):
    state: ReviewState | None  # None removes the image from the queue
    is_replaced: bool  # the state was reset or removed
    deferred_verdict: ReviewAnnotation | None = None  # the unsynced review of the replaced state


def create_state(
    sha256: str,
    context: QueueContext,
    model_version: int,
    alarms: Sequence[Box],
    reasons: Sequence[Reason] = (),
) -> ReviewState:
    record, verdict = context.data.catalog[sha256], context.data.verdicts.get(sha256)
    labels = verdict.boxes if record.boxes is None and verdict else record.boxes
    if labels is None:
        # If a pool frame started empty, tagging it as reviewed would make its fire a negative.
        labels = tuple(alarms)
        for reason in reasons:
            # A box under its threshold is suggested only if there is no other.
            if reason.box and (reason.kind != "unsure" or not labels):
                labels += tuple(find_unmatched_boxes([reason.box], labels))
    return ReviewState(
        **record.model_dump(include={"sha256", "name", "path", "split", "camera"}),
        model_version=model_version,
        classes=context.classes,
        imported_labels=verdicts.get_imported_labels(context.data.imported[sha256]),
        verdict_before=verdict,
        ground_truth=tuple(sorted(labels)),
        labels_before=tuple(sorted(labels)),
        predictions=tuple(sorted(alarms)),
    )


def find_unsynced_verdict(
    state: ReviewState, context: QueueContext
) -> tuple[ReviewAnnotation, str | None] | None:
    """Return the row to append and the state's fingerprint, or None if a file has that row."""
    verdict = verdict_rules.build_verdict(state, context.classes)
    fingerprint, file_name = compute_fingerprint(verdict), state.synced_file
    # A checkout of an older revision deletes files that were synced.
    is_stored = file_name in context.verdict_file_names if file_name else verdict is None
    if fingerprint == state.synced_labels and is_stored:
        return None
    undo_arguments = state.sha256, state.model_version, state.verdict_before
    return verdict or verdicts.build_undo_verdict(*undo_arguments), fingerprint


def apply_sync_undo(
    state: ReviewState, verdict: ReviewAnnotation | None, classes: list[str], file_name: str
) -> ReviewState:
    """Show `verdict`, which the undo in `file_name` reactivated, unless `state` has newer edits."""
    with suppress(UserError):  # an invalid label is a newer edit too
        if compute_fingerprint(verdict_rules.build_verdict(state, classes)) == state.synced_labels:
            is_as_queued = compute_fingerprint(verdict) == compute_fingerprint(state.verdict_before)
            restored = restore_state(state, None if is_as_queued else verdict)
            fingerprint = compute_fingerprint(verdict_rules.build_verdict(restored, classes))
            return replace(restored, synced_labels=fingerprint, synced_file=file_name)
    return state


def needs_reconciliation(state: ReviewState, context: QueueContext) -> bool:
    """Reads none of the four sets of boxes, which are slow to load."""
    return (
        _is_outdated(state, context)
        or state.path != context.data.imported[state.sha256].path
        or _has_newer_verdict(state, context)
        or (state.classes != context.classes and not state.synced_labels)
    )


def reconcile_state(state: ReviewState, context: QueueContext, is_repeat: bool) -> Reconciliation:
    """Follow a change of the data. `is_repeat` means that the image has another pending state."""
    if _is_outdated(state, context):
        unsynced = None
        with suppress(UserError):  # an invalid label cannot be synced
            unsynced = find_unsynced_verdict(state, context)
        is_pending = unsynced or not (state.is_reviewed or state.verdict == "unsure")
        record = context.data.catalog.get(state.sha256)
        is_kept = is_pending and record and record.split != "held" and not is_repeat
        new_state = _reset_state(state, context) if is_kept else None
        return Reconciliation(new_state, True, unsynced[0] if unsynced else None)
    state = replace(state, path=context.data.imported[state.sha256].path)
    if verdict_rules.has_review(state) or state.synced_labels:
        return Reconciliation(state, False)  # a review keeps the classes that it was given for
    # An unsynced state with no review is an undo whose file a checkout has deleted.
    if _has_newer_verdict(state, context) and not find_unsynced_verdict(state, context):
        return Reconciliation(_reset_state(state, context), True)
    return Reconciliation(replace(state, classes=context.classes), False)


def _is_outdated(state: ReviewState, context: QueueContext) -> bool:
    """Whether the image was removed, or imported again with other labels."""
    record = context.data.imported.get(state.sha256)
    return record is None or not verdicts.has_same_labels(state.imported_labels, record)


def _has_newer_verdict(state: ReviewState, context: QueueContext) -> bool:
    """Whether the image's verdict has changed other than by a sync of `state`."""
    current = compute_fingerprint(context.data.verdicts.get(state.sha256))
    return not state.synced_labels and compute_fingerprint(state.verdict_before) != current


def _reset_state(state: ReviewState, context: QueueContext) -> ReviewState:
    initial = create_state(state.sha256, context, state.model_version, state.predictions)
    return replace(initial, candidate=state.candidate)
