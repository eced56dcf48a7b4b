"""Samples frames from a video, for the dataset."""

from collections.abc import Iterator
from pathlib import Path

import cv2

from firemlops.core.files import compute_file_sha256
from firemlops.errors import UserError
from firemlops.inference.video import open_video

MAX_FRAMES_PER_VIDEO = 200_000


def build_sequence_name(file: Path, name: str) -> str:
    """Append the file's hash, since cameras give different videos the same name."""
    return f"{name} {compute_file_sha256(file)[:8]}"


def sample_frames(file: Path, every_seconds: float) -> Iterator[tuple[int, float, bytes]]:
    """Yield each intact sample's frame number, seconds from the start, and upright JPEG."""
    with open_video(file) as video:
        if video.duration_seconds * min(video.fps, 1 / every_seconds) > MAX_FRAMES_PER_VIDEO:
            raise UserError(
                f"{file}: over the limit of {MAX_FRAMES_PER_VIDEO:,} frames; raise --every"
            )
        for number, seconds, bgr, _ in video.sample_frames(every_seconds):
            yield number, seconds, cv2.imencode(".jpg", bgr)[1].tobytes()
