"""A queued image's initial state, its sync, and its reconciliation with changed data."""

from dataclasses import replace

import pytest
from helpers import CLASSES
from review_states import (
    ALARM,
    DRAWN,
    LABEL,
    OTHER_ALARM,
    apply_actions,
    build_annotation,
    build_context,
    build_state,
    generate_states,
)

from firemlops.curation.mining import Reason
from firemlops.curation.queue_rules import (
    QueueContext,
    apply_sync_undo,
    create_state,
    find_unsynced_verdict,
    needs_reconciliation,
    reconcile_state,
)
from firemlops.curation.verdict_rules import build_verdict, has_review
from firemlops.data.catalog.builder import DataSnapshot

FILE, EARLIER = "1.jsonl", build_annotation([DRAWN])
POOL, LABELLED = build_state(None), build_state([LABEL])
INVALID_BOX = DRAWN._replace(label="dragon")
REMOVED = QueueContext(DataSnapshot({}, {}, {}), CLASSES, [FILE])
REIMPORTED = build_context([OTHER_ALARM], file_names=[FILE])


def mark_synced(state):
    if unsynced := find_unsynced_verdict(state, REMOVED):
        return replace(state, synced_labels=unsynced[1], synced_file=FILE)
    return state


@pytest.mark.parametrize(
    ("labels", "verdict", "alarms", "reason_kind", "expected"),
    [
        ([LABEL], None, [ALARM], "false_positive", [LABEL]),
        ([], None, [ALARM], "false_positive", []),
        ([LABEL], EARLIER, [ALARM], "false_positive", [DRAWN]),
        (None, None, [ALARM], "teacher_fire", [ALARM, OTHER_ALARM]),
        (None, None, [OTHER_ALARM], "new_alarm", [OTHER_ALARM]),
        (None, None, [ALARM], "unsure", [ALARM]),
        (None, None, [], "unsure", [OTHER_ALARM]),
        (None, build_annotation([DRAWN], complete=False), [ALARM], "unfinished", [DRAWN]),
    ],
)
def test_initial_labels(labels, verdict, alarms, reason_kind, expected):
    context, reasons = build_context(labels, verdict), [Reason(reason_kind, 0, OTHER_ALARM, "")]
    state = create_state("a", context, 1, alarms, reasons)
    assert list(state.ground_truth) == expected
    assert not has_review(state) and not needs_reconciliation(state, context)
    assert find_unsynced_verdict(state, context) is None


@pytest.mark.parametrize(
    ("verdict_before", "expected"), [(None, ("withdrawn", ())), (EARLIER, ("edited", (DRAWN,)))]
)
def test_undoing_a_synced_review_appends_the_earlier_verdict(verdict_before, expected):
    synced = mark_synced(apply_actions(build_state(None, verdict=verdict_before), "fire"))
    row, fingerprint = find_unsynced_verdict(apply_actions(synced, "undo"), REMOVED)
    assert ((row.kind, row.boxes), fingerprint) == (expected, None)


def test_a_review_is_synced_once_and_again_if_its_file_is_deleted():
    for state in generate_states():
        assert bool(find_unsynced_verdict(state, REMOVED)) == has_review(state)
        assert find_unsynced_verdict(synced := mark_synced(state), REMOVED) is None
        without_file = REMOVED._replace(verdict_file_names=[])
        assert bool(find_unsynced_verdict(synced, without_file)) == has_review(state)


@pytest.mark.parametrize("has_earlier_sync", [False, True])
def test_nothing_is_unsynced_after_a_sync_is_undone(has_earlier_sync):
    for state in generate_states():
        verdict = (
            build_annotation([LABEL], kind="fire") if has_earlier_sync else state.verdict_before
        )
        undone = apply_sync_undo(mark_synced(state), verdict, CLASSES, "2.jsonl")
        assert undone.ground_truth == (verdict.boxes if has_earlier_sync else state.labels_before)
        assert has_review(undone) == has_earlier_sync
        assert (
            find_unsynced_verdict(undone, REMOVED._replace(verdict_file_names=["2.jsonl"])) is None
        )


@pytest.mark.parametrize("action", ["false_alarm", [DRAWN], [INVALID_BOX]])
def test_undoing_a_sync_keeps_newer_edits(action):
    edited = apply_actions(mark_synced(apply_actions(POOL, "fire")), action)
    assert apply_sync_undo(edited, None, CLASSES, "2.jsonl") == edited


@pytest.mark.parametrize(
    ("state", "context", "is_repeat", "expected_labels", "deferred_kind"),
    [
        (LABELLED, REMOVED, False, None, None),
        (apply_actions(LABELLED, "fire"), REMOVED, False, None, "fire"),
        (apply_actions(LABELLED, [INVALID_BOX]), REMOVED, False, None, None),
        (LABELLED, REIMPORTED, False, (OTHER_ALARM,), None),
        (LABELLED, REIMPORTED, True, None, None),
        (LABELLED, build_context([OTHER_ALARM], split="held"), False, None, None),
        (POOL, REIMPORTED, False, (OTHER_ALARM,), None),
        (LABELLED, build_context(None), False, (ALARM,), None),
        (apply_actions(LABELLED, "fire"), REIMPORTED, False, (OTHER_ALARM,), "fire"),
        (mark_synced(apply_actions(LABELLED, "fire")), REIMPORTED, False, None, None),
        (mark_synced(apply_actions(LABELLED, "unsure")), REIMPORTED, False, None, None),
        (mark_synced(apply_actions(POOL, [DRAWN])), REIMPORTED, False, (OTHER_ALARM,), None),
        (POOL, build_context(None, EARLIER), False, (DRAWN,), None),
        (build_state([LABEL], verdict=EARLIER), build_context([LABEL]), False, (LABEL,), None),
    ],
)
def test_an_outdated_state_is_reset_or_removed(
    state, context, is_repeat, expected_labels, deferred_kind
):
    assert needs_reconciliation(state, context)
    new_state, is_replaced, deferred = reconcile_state(state, context, is_repeat)
    assert is_replaced and (deferred and deferred.kind) == deferred_kind
    assert (new_state and new_state.ground_truth) == expected_labels
    if new_state:
        assert not has_review(new_state) and not needs_reconciliation(new_state, context)


def test_labels_that_differ_only_by_rounding_are_not_outdated():
    assert not needs_reconciliation(LABELLED, build_context([LABEL._replace(x2=20.2)]))


def test_a_state_follows_its_image_to_another_path():
    state, context = apply_actions(POOL, "fire"), build_context(None, path="data/sources/b/a")
    assert needs_reconciliation(state, context)
    assert reconcile_state(state, context, False).state == replace(state, path="data/sources/b/a")


def test_only_a_state_with_no_review_gets_the_new_classes():
    context = build_context(None, classes=["fire", "steam"])
    assert needs_reconciliation(POOL, context)
    assert reconcile_state(POOL, context, False) == (
        replace(POOL, classes=context.classes),
        False,
        None,
    )
    assert reconcile_state(apply_actions(POOL, "fire"), context, False).state.classes == CLASSES


def test_an_undo_whose_file_was_deleted_is_not_reset_to_the_undone_verdict():
    reviewed = mark_synced(apply_actions(POOL, "fire"))
    undone = replace(apply_actions(reviewed, "undo"), synced_labels=None, synced_file="2.jsonl")
    context = build_context(None, build_verdict(reviewed, CLASSES), file_names=[FILE])
    assert reconcile_state(undone, context, False).state == undone
    assert find_unsynced_verdict(undone, context)[0].kind == "withdrawn"


@pytest.mark.parametrize(
    "context",
    [REMOVED, REIMPORTED, build_context(None), build_context([LABEL], EARLIER, ["smoke"])],
)
@pytest.mark.parametrize("is_repeat", [False, True])
def test_reconciliation_never_loses_an_unsynced_review(context, is_repeat):
    for state in generate_states():
        result = reconcile_state(state, context, is_repeat)
        if not needs_reconciliation(state, context):
            assert result == (state, False, None)
        if expected := build_verdict(state, context.classes):
            actual = result.deferred_verdict or build_verdict(result.state, context.classes)
            assert actual == expected.model_copy(update={"synced_at": actual.synced_at})
