"""Classifies an image as bright, dark or monochrome (a camera in infrared mode)."""

import cv2
import numpy as np

LIGHTING_CONDITIONS = ("bright", "dark", "monochrome")
_MIN_BRIGHT_MEAN = 64  # of 255
_MAX_GREY_CHANNEL_RANGE = 8  # JPEG compression leaves slight colour in a grey image
_MIN_COLOURED_FRACTION = 0.001  # a small flame in a black frame exceeds this
_SAMPLE_WH = (128, 128)


def classify_lighting(rgb: np.ndarray) -> str:
    channels = np.array(cv2.split(cv2.resize(rgb, _SAMPLE_WH, interpolation=cv2.INTER_NEAREST)))
    if (np.ptp(channels, axis=0) > _MAX_GREY_CHANNEL_RANGE).mean() < _MIN_COLOURED_FRACTION:
        return "monochrome"
    return "dark" if channels.mean() < _MIN_BRIGHT_MEAN else "bright"
