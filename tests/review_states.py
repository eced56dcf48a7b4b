"""Builds `ReviewState` values, and applies a reviewer's actions to them."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from random import Random

from helpers import CLASSES, build_record

from firemlops.curation.queue_rules import QueueContext, create_state
from firemlops.curation.verdict_rules import give_verdict, restore_state
from firemlops.data.catalog.builder import build_snapshot
from firemlops.data.catalog.records import Box
from firemlops.data.catalog.verdicts import ReviewAnnotation
from firemlops.errors import UserError

LABEL, ALARM, OTHER_ALARM, DRAWN = (
    Box("fire", x, 0.0, x + 20, 20.0) for x in (0.0, 40.0, 80.0, 120.0)
)
LOOSE_ALARM = LABEL._replace(x1=10.0, x2=30.0)  # a poorly localised detection of LABEL
BOXES = (LABEL, LOOSE_ALARM, ALARM, OTHER_ALARM, DRAWN)
BUTTONS = ("fire", "harmless", "false_alarm", "label_right", "unsure")


def build_annotation(boxes, **fields):
    defaults = {"sha256": "a", "synced_by": "", "synced_at": 0, "model_version": 1}
    return ReviewAnnotation(boxes=boxes, **defaults | fields)


def build_context(labels, verdict=None, classes=CLASSES, file_names=(), **record_fields):
    """The data of one image, "a", which is in the pool if `labels` is None."""
    record = build_record("a", labels, "pool" if labels is None else "train")
    records, verdicts = [record.model_copy(update=record_fields)], {"a": verdict} if verdict else {}
    return QueueContext(build_snapshot(records, verdicts, classes), classes, file_names)


def build_state(labels, alarms=(ALARM,), verdict=None):
    return create_state("a", build_context(labels, verdict), 1, alarms)


def apply_actions(state, *actions):
    """An action is a button, (button, *selected boxes), "undo", "tag", or a list of drawn boxes."""
    for action in actions:
        match action:
            case list():
                confirmed = state.confirmed.intersection(action)
                state = replace(state, ground_truth=tuple(sorted(action)), confirmed=confirmed)
            case "tag":
                state = replace(state, is_reviewed=True)
            case "undo":
                state = restore_state(state)
            case _:
                kind, *selected = [action] if isinstance(action, str) else action
                cause = "lamp" if kind == "false_alarm" else None
                state = give_verdict(state, kind, cause, CLASSES, selected)
    return state


@cache
def generate_states():
    """Seeded random states, each the result of up to five actions."""
    random, states = Random(0), []

    def sample_boxes(boxes=BOXES):
        return sorted(random.sample(boxes, random.randint(0, 2)))

    for _ in range(400):
        labels = random.choice([None, sample_boxes([LABEL, DRAWN])])
        earlier = build_annotation(sample_boxes(), complete=random.random() < 0.5)
        alarms = sample_boxes([LOOSE_ALARM, ALARM, OTHER_ALARM])
        state = build_state(labels, alarms, random.choice([None, earlier]))
        for _ in range(random.randint(0, 5)):
            button, visible = random.choice(BUTTONS), state.ground_truth + state.predictions
            actions = [button, button, "tag", "undo", sample_boxes()]
            actions += [(button, box) for box in visible]
            with suppress(UserError):  # a false alarm on a label
                state = apply_actions(state, random.choice(actions))
        states.append(state)
    return states
