"""What each verdict does to an image's state, and the stored verdict that results."""

from dataclasses import replace

import pytest
from helpers import CLASSES
from review_states import (
    ALARM,
    BUTTONS,
    DRAWN,
    LABEL,
    LOOSE_ALARM,
    OTHER_ALARM,
    apply_actions,
    build_annotation,
    build_state,
    generate_states,
)

from firemlops.curation.verdict_rules import (
    build_verdict,
    compute_fingerprint,
    give_verdict,
    has_review,
    restore_state,
)
from firemlops.errors import UserError

POOL, TWO_ALARMS = build_state(None), build_state(None, [ALARM, OTHER_ALARM])
NO_ALARM, NEGATIVE, LABELLED = build_state(None, []), build_state([]), build_state([LABEL])
REQUEUED = build_state(None, verdict=build_annotation([DRAWN]))
UNFINISHED = build_state(None, verdict=build_annotation([DRAWN], complete=False))
SMOKE = DRAWN._replace(label="smoke")


@pytest.mark.parametrize(
    ("state", "actions", "kind", "boxes", "is_complete"),
    [
        # A button on the whole image.
        (POOL, ["fire"], "fire", [ALARM], True),
        (POOL, ["harmless"], "harmless", [ALARM], True),
        (POOL, ["false_alarm"], "false_alarm", [], True),
        (POOL, ["label_right"], "label_right", [ALARM], True),
        (POOL, ["unsure"], "unsure", [ALARM], False),
        (NO_ALARM, ["fire"], "fire", [], False),
        (NO_ALARM, ["harmless", "tag"], "harmless", [], False),
        (NO_ALARM, ["label_right"], "label_right", [], True),
        (NEGATIVE, ["fire"], "fire", [ALARM], True),
        (LABELLED, ["fire"], "fire", [LABEL, ALARM], True),
        (LABELLED, ["false_alarm"], "false_alarm", [LABEL], True),
        (LABELLED, ["label_right"], "label_right", [LABEL], True),
        (LABELLED, ["unsure"], "unsure", [LABEL], False),
        (build_state([LABEL], [LOOSE_ALARM]), ["fire"], "fire", [LABEL], True),
        (build_state([LABEL], [LABEL]), ["false_alarm"], "false_alarm", [LABEL], True),
        # A second button corrects the first.
        (POOL, ["false_alarm", "fire"], "fire", [ALARM], True),
        (LABELLED, ["fire", "false_alarm"], "false_alarm", [LABEL], True),
        (POOL, ["fire", "unsure"], "unsure", [ALARM], False),
        # Edits, and the tag.
        (POOL, [[DRAWN]], "edited", [DRAWN], False),
        (POOL, [[DRAWN], "tag"], "edited", [DRAWN], True),
        (POOL, ["unsure", "tag"], "edited", [ALARM], True),
        (LABELLED, [[]], "edited", [], True),
        (LABELLED, [[DRAWN._replace(label=" Smoke")]], "edited", [SMOKE], True),
        # A button neither restores a deleted box nor deletes a drawn one.
        (POOL, [[SMOKE], "fire"], "fire", [SMOKE], True),
        (POOL, [[SMOKE], "harmless"], "harmless", [SMOKE], True),
        (NEGATIVE, [[SMOKE], "fire"], "fire", [SMOKE], True),
        (POOL, [[], "false_alarm", "fire"], "fire", [], False),
        (POOL, [[ALARM, DRAWN], "false_alarm"], "false_alarm", [DRAWN], True),
        # A button on selected boxes.
        (POOL, [("false_alarm", ALARM)], "false_alarm", [], False),
        (POOL, [("fire", ALARM)], "fire", [ALARM], False),
        (POOL, [("label_right", ALARM)], "label_right", [ALARM], False),
        (POOL, ["fire", ("unsure", ALARM)], "unsure", [ALARM], False),
        (LABELLED, [("fire", ALARM)], "fire", [LABEL, ALARM], True),
        (LABELLED, [("false_alarm", LABEL, ALARM)], "false_alarm", [LABEL], True),
        (LABELLED, [("false_alarm", ALARM), "fire"], "fire", [LABEL], True),
        (TWO_ALARMS, [("fire", OTHER_ALARM), "false_alarm"], "false_alarm", [OTHER_ALARM], True),
        (TWO_ALARMS, [("false_alarm", ALARM), "fire"], "fire", [OTHER_ALARM], True),
        (POOL, [("fire", ALARM), ("false_alarm", ALARM), "tag"], "false_alarm", [], True),
        # An image with an earlier verdict.
        (REQUEUED, ["false_alarm"], "false_alarm", [DRAWN], True),
        (REQUEUED, [[], "unsure"], "unsure", [DRAWN], True),
        (REQUEUED, [[], "fire"], "unsure", [DRAWN], True),
        (UNFINISHED, ["false_alarm"], "false_alarm", [DRAWN], True),
        (UNFINISHED, ["unsure"], "unsure", [DRAWN], False),
    ],
)
def test_actions_give_the_expected_verdict(state, actions, kind, boxes, is_complete):
    verdict = build_verdict(apply_actions(state, *actions), CLASSES)
    assert (verdict.kind, list(verdict.boxes), verdict.complete) == (kind, boxes, is_complete)


@pytest.mark.parametrize(
    ("action", "expected_cause"),
    [("label_right", "lamp"), (("fire", ALARM), "lamp"), ("fire", None), ("unsure", None)],
)
def test_a_cause_survives_only_a_compatible_verdict(action, expected_cause):
    assert apply_actions(POOL, "false_alarm", action).cause == expected_cause


def test_a_selected_label_is_not_a_false_alarm():
    with pytest.raises(UserError, match="a label is not an alarm"):
        apply_actions(LABELLED, ("false_alarm", LABEL))


def test_a_box_of_the_candidate_model_is_a_suggestion():
    state = apply_actions(replace(LABELLED, candidate=(OTHER_ALARM,)), ("fire", OTHER_ALARM))
    assert state.ground_truth == (LABEL, OTHER_ALARM)
    assert apply_actions(state, ("false_alarm", OTHER_ALARM)).ground_truth == (LABEL,)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ground_truth": (DRAWN._replace(label="lamp"),)}, "'lamp' is not one of"),
        ({"ground_truth": (DRAWN._replace(y2=0.0),)}, "no area"),
        ({"verdict": "maybe"}, "verdict='maybe'"),
        ({"verdict": "false_alarm", "cause": "moon"}, "cause='moon'"),
    ],
)
def test_an_invalid_review_is_an_error(changes, message):
    with pytest.raises(UserError, match=message):
        build_verdict(replace(POOL, **changes), CLASSES)


def test_a_verdict_keeps_the_classes_that_it_was_given_for():
    state, new_classes = replace(apply_actions(POOL, "fire"), synced_file="1"), ["smoke", "steam"]
    verdict = build_verdict(state, new_classes)
    assert (verdict.boxes, verdict.classes) == ((ALARM,), ("fire", "smoke"))
    edited = apply_actions(state, [DRAWN._replace(label="steam")])
    assert build_verdict(edited, new_classes).classes == ("fire", "smoke", "steam")
    assert give_verdict(state, "fire", None, CLASSES).synced_file == "1"
    repeated = give_verdict(state, "fire", None, new_classes)
    assert (repeated.classes, repeated.synced_file) == (new_classes, None)


def test_the_fingerprint_is_the_one_that_existing_queues_store():
    verdict = build_verdict(apply_actions(LABELLED, "false_alarm"), CLASSES)
    expected = "a88a670d25394b04d9d01ac0ce8442758355ab6cb8090ad321bd41246fc9b9ae"
    assert compute_fingerprint(verdict) == expected


def test_undo_removes_any_review():
    for state in generate_states():
        restored = restore_state(state)
        assert not has_review(restored) and build_verdict(restored, CLASSES) is None
        assert not (
            restored.confirmed or restored.rejected or restored.cause or restored.reviewed_by
        )


def test_restoring_a_verdict_reproduces_its_labels():
    for state in generate_states():
        if verdict := build_verdict(state, CLASSES):
            rebuilt = build_verdict(restore_state(state, verdict), CLASSES)
            assert (rebuilt.boxes, rebuilt.complete) == (verdict.boxes, verdict.complete)


@pytest.mark.parametrize("button", BUTTONS)
def test_a_button_removes_no_label_drawn_box_or_confirmed_box(button):
    for state in generate_states():
        protected = state.confirmed | (set(state.ground_truth) - set(state.predictions))
        if state.split != "pool":
            protected |= set(state.ground_truth) & set(state.labels_before)
        assert protected <= set(apply_actions(state, button).ground_truth), state


@pytest.mark.parametrize("button", BUTTONS)
def test_a_button_adds_no_rejected_box(button):
    for state in generate_states():
        added = set(apply_actions(state, button).ground_truth) - set(state.ground_truth)
        assert not added & state.rejected


@pytest.mark.parametrize("button", BUTTONS)
def test_pressing_a_button_twice_equals_pressing_it_once(button):
    for state in generate_states():
        once, twice = (build_verdict(apply_actions(state, *[button] * n), CLASSES) for n in (1, 2))
        assert compute_fingerprint(once) == compute_fingerprint(twice)


@pytest.mark.parametrize("button", ["fire", "harmless"])
def test_real_smoke_never_becomes_a_negative(button):
    for state in generate_states():
        verdict = build_verdict(apply_actions(state, button, "tag"), CLASSES)
        if verdict.complete and not verdict.boxes:  # only the earlier verdict may be one
            assert verdict.kind == "unsure" and state.verdict_before.boxes == ()
