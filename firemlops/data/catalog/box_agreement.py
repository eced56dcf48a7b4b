"""Decides whether two sets of boxes mark the same objects."""

from collections.abc import Sequence

import numpy as np

from firemlops.core.boxes import compute_box_iou
from firemlops.data.catalog.records import Box

SAME_OBJECT_IOU = 0.4  # two annotations of one plume can overlap by as little as this
LOOSE_IOU = 0.1  # a box with this overlap marks the same object, but is poorly localised


def do_labels_agree(first: Sequence[Box] | None, second: Sequence[Box] | None) -> bool:
    """Whether each box has a match in the other set. None (unlabelled) agrees with any set."""
    if first is None or second is None or first == second:
        return True
    if not (first and second):
        return False
    first_xyxy, second_xyxy = (np.array([box[1:] for box in boxes]) for boxes in (first, second))
    same_class = np.array([[one.label == other.label for other in second] for one in first])
    matches = same_class & (compute_box_iou(first_xyxy, second_xyxy) >= SAME_OBJECT_IOU)
    return bool(matches.any(0).all() and matches.any(1).all())
