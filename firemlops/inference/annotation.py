"""Writes copies of images and videos with the boxes, the zones and the alarm drawn."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from ..errors import UserError
from .frame_processor import FrameReport
from .input_sources import InputSource

_RED, _GREY, _GREEN, _WHITE = (30, 30, 220), (110, 110, 110), (70, 200, 70), (255, 255, 255)  # BGR
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_MAX_FPS = 120  # some streams report their clock rate as the frame rate


@contextmanager
def open_annotation_writer(
    output_directory: Path, source: InputSource, fps: float
) -> Iterator[Callable[[FrameReport], None]]:
    """Yield the function that writes each frame of `source`."""
    file = output_directory / source.relative_path
    # The suffix is appended, not replaced, as a directory may hold both `a.avi` and `a.mp4`.
    suffixes = (".jpg", ".jpeg", ".png") if source.is_image else (".mp4",)
    file = file if file.suffix.lower() in suffixes else file.with_name(file.name + suffixes[0])
    file.parent.mkdir(parents=True, exist_ok=True)
    writer, size_wh = cv2.VideoWriter(), None

    def write_frame(report: FrameReport) -> None:
        nonlocal size_wh
        bgr = draw_result(report)
        if source.is_image:
            cv2.imencode(file.suffix.lower(), bgr)[1].tofile(file)
            return
        if not size_wh:
            size_wh, codec = bgr.shape[1::-1], cv2.VideoWriter.fourcc(*"mp4v")
            if not writer.open(str(file.absolute()), codec, min(fps, _MAX_FPS), size_wh):
                raise UserError(f"{file}: FFmpeg cannot write this file")
        # A camera may reconnect at another resolution, and the writer would drop such frames.
        writer.write(cv2.resize(bgr, size_wh))

    try:
        yield write_frame
    finally:
        writer.release()


def draw_result(report: FrameReport) -> np.ndarray:
    bgr, result = report.frame.copy_bgr(), report.result
    thickness = max(2, round(max(bgr.shape) / 500))
    if report.zones:
        cv2.polylines(bgr, report.zones.compute_outlines(bgr.shape[1::-1]), True, _GREEN, thickness)
    for box, is_suppressed in zip(result.detections.to_list(), result.suppressed, strict=True):
        (x1, y1, x2, y2), color = map(round, box["xyxy"]), _GREY if is_suppressed else _RED
        cv2.rectangle(bgr, (x1, y1), (x2, y2), color, thickness)
        text = "{label} {score:.2f}".format(**box) + (" safe" if is_suppressed else "")
        _draw_caption(bgr, text, x1, y1, color, thickness)
    if result.alarm:
        _draw_caption(bgr, "ALARM", 0, len(bgr), _RED, thickness * 2)
    return bgr


def _draw_caption(
    bgr: np.ndarray, text: str, x: int, y: int, color: tuple[int, ...], size: int
) -> None:
    """Draw `text` above (`x`, `y`), so that it does not cover a small fire."""
    (width, height), baseline = cv2.getTextSize(text, _FONT, size / 4, size // 2)
    x, y = max(min(x, bgr.shape[1] - width), 0), max(y, height + 2 * baseline)
    cv2.rectangle(bgr, (x, y - height - 2 * baseline), (x + width, y), color, cv2.FILLED)
    cv2.putText(bgr, text, (x, y - baseline), _FONT, size / 4, _WHITE, size // 2, cv2.LINE_AA)
