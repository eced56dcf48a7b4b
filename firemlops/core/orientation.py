"""The eight EXIF orientations, for the pixels of images and of video frames."""

import cv2
import numpy as np

_ROTATIONS = {3: cv2.ROTATE_180, 6: cv2.ROTATE_90_CLOCKWISE, 8: cv2.ROTATE_90_COUNTERCLOCKWISE}
_FLIP_CODES = {2: 1, 4: 0, 7: -1}


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return the upright pixels. An `orientation` outside 2 to 8 changes nothing."""
    if orientation in _ROTATIONS:
        return cv2.rotate(pixels, _ROTATIONS[orientation])
    if orientation in (5, 7):
        pixels = cv2.transpose(pixels)
    return cv2.flip(pixels, _FLIP_CODES[orientation]) if orientation in _FLIP_CODES else pixels
