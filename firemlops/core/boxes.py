"""Geometry of axis-aligned boxes, as arrays of `xyxy` rows."""

import numpy as np


def compute_box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the matrix of IoU between each box of `first` and each box of `second`."""
    top_left = np.maximum(first[:, None, :2], second[None, :, :2])
    bottom_right = np.minimum(first[:, None, 2:], second[None, :, 2:])
    overlap = (bottom_right - top_left).clip(0).prod(2)
    first_area, second_area = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (first, second))
    return overlap / (first_area[:, None] + second_area[None] - overlap)
