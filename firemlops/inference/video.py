"""Opens and samples video, identically for import and detection."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..core.images import IMAGE_SUFFIXES
from ..errors import UserError

if TYPE_CHECKING:
    from .video_decoder import VideoDecoder

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv", ".flv"}
)
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
TIMEOUT_SECONDS = 10  # without a frame from a camera
_ROUNDING_SECONDS = 1e-3
_MAX_REORDERING_SECONDS = 1  # a larger step backwards is a restart of the timestamps


class SampledFrame(NamedTuple):
    number: int
    seconds: float  # from the start of the video
    bgr: np.ndarray  # upright
    is_damaged: bool  # it had a decoding error, or may be predicted from a frame that had one


class Video:
    def __init__(self, decoder: VideoDecoder, name: str) -> None:
        self._decoder, self.name = decoder, name
        self.fps, self.duration_seconds = (
            decoder.fps,
            decoder.duration_seconds,
        )  # 0 s for a live stream

    @property
    def failure_count(self) -> int:
        return self._decoder.failure_count

    def close(self) -> None:
        self._decoder.close()

    def sample_frames(
        self, every_seconds: float, include_damaged: bool = False
    ) -> Iterator[SampledFrame]:
        """Yield one frame for each `every_seconds`, or every frame for 0.

        After the last frame, raise `UserError` if any part of the video was not decoded.
        """
        number, seconds, offset_seconds, due_seconds = -1, 0.0, 0.0, 0.0
        intact_seconds = 0.0
        for frame, timestamp, is_damaged in self._decoder.decode_frames():
            expected_seconds = seconds + 1 / self.fps if number >= 0 else 0.0
            if timestamp is None or is_damaged:  # a decoder may output damaged frames out of order
                seconds = expected_seconds
            else:
                if timestamp + offset_seconds < seconds - _MAX_REORDERING_SECONDS:
                    offset_seconds = expected_seconds - timestamp
                seconds = max(seconds, timestamp + offset_seconds)
            # Labels refer to frame numbers, so lost frames must still be counted.
            number = max(number + 1, round(seconds * self.fps) if self.failure_count else 0)
            intact_seconds = intact_seconds if self.failure_count else seconds
            is_due = not every_seconds or seconds + _ROUNDING_SECONDS >= due_seconds
            if is_due and (include_damaged or not is_damaged):
                bgr = self._decoder.convert_to_bgr(frame)
                yield SampledFrame(number, round(seconds, 3), bgr, is_damaged)
                due_seconds = every_seconds and _compute_next_multiple(seconds, every_seconds)
        if number < 0 or self._decoder.is_truncated:
            duration = f" of {self.duration_seconds:.0f}" if self.duration_seconds else ""
            raise UserError(f"{self.name}: unreadable after {seconds:.0f}{duration} s")
        if self.failure_count:
            raise UserError(
                f"{self.name}: some frames could not be decoded, "
                f"the first near {intact_seconds:.0f} s"
            )


def _compute_next_multiple(seconds: float, step: float) -> float:
    return ((seconds + _ROUNDING_SECONDS) // step + 1) * step


@contextmanager
def open_video(location: Path | str, name: str | None = None) -> Iterator[Video]:
    """Open a file or a URL. Messages use `name`, since a URL may hold a password."""
    from .video_decoder import open_decoder  # PyAV is not loaded for images

    name = name or str(location)
    with open_decoder(location, name, TIMEOUT_SECONDS) as decoder:
        yield Video(decoder, name)
