"""Resolves a selection in the App to the samples and boxes that a verdict is for."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from firemlops.data.catalog.records import Box
from firemlops.review.fiftyone_internals import get_unfiltered_view
from firemlops.review.labels import list_detections
from firemlops.review.samples import LABEL_FIELDS, TRUTH

_CHANGED = "the image has changed, or a filter hides some of its labels; check it again"
_NOT_IN_VIEW = "the image is no longer in this view"


class Target(NamedTuple):
    sample: Any
    boxes: set[Box]  # empty for the whole image


def resolve_targets(ctx: Any) -> tuple[list[Target], list[str]]:
    """Return the targets, and an error for each selected item that must not get the verdict.

    The App passes the parameter `displayed`: by id, each sample as the browser has it, with its
    selected `box_ids`. A script that executes the operator passes its selection in `ctx`.
    """
    displayed = ctx.params.get("displayed")
    if displayed is None:
        ids = [ctx.current_sample] if ctx.current_sample else ctx.selected
        labels = ctx.selected_labels or ()
        selection = {i: {x["label_id"] for x in labels if x["sample_id"] == i} for i in ids}
    else:
        selection = {sample_id: set(item["box_ids"]) for sample_id, item in displayed.items()}
    # An edit may move the opened image out of the view, but it is still on the screen.
    view = get_unfiltered_view(ctx.view) if ctx.current_sample else ctx.view
    visible_ids = view.select(list(selection)).values("id")
    errors = [_NOT_IN_VIEW] * (len(selection) - len(visible_ids))
    selection = {sample_id: selection[sample_id] for sample_id in visible_ids}
    if is_patches := view.has_field("sample_id"):
        selection = _map_patches_to_samples(view, selection)
    samples, targets = list(ctx.dataset.select(list(selection))), []
    errors += [_NOT_IN_VIEW] * (len(selection) - len(samples))
    for sample in samples:
        boxes = {d.id: box for field in LABEL_FIELDS for box, d in list_detections(sample, field)}
        if displayed and not is_patches and not _is_displayed(sample, displayed[sample.id]):
            errors.append(_CHANGED)
        elif not selection[sample.id] <= boxes.keys():
            errors.append("a selected box no longer exists")
        else:
            selected = {box for box_id, box in boxes.items() if box_id in selection[sample.id]}
            targets.append(Target(sample, selected))
    return targets, errors


def _map_patches_to_samples(view: Any, selection: Mapping[str, set[str]]) -> dict[str, set[str]]:
    """A patch selects one box, not the rest of its image."""
    by_sample: dict[str, set[str]] = defaultdict(set)
    for patch in view.select(list(selection)):
        labels = (patch[field] for field in LABEL_FIELDS if patch.has_field(field) and patch[field])
        box_ids = {box.id for label in labels for box in getattr(label, "detections", [label])}
        by_sample[str(patch.sample_id)] |= box_ids & selection[patch.id] or box_ids or {patch.id}
    return by_sample


def _is_displayed(sample: Any, displayed: Mapping[str, Any]) -> bool:
    """Whether the stored labels and verdict are those that the browser shows."""
    if "boxes" not in displayed:  # selected by an operator, and never scrolled into view
        return True
    stored = [[d.label, list(d.bounding_box)] for _, d in list_detections(sample, TRUTH)]
    return bool(stored == displayed["boxes"] and sample.verdict == displayed["verdict"])
