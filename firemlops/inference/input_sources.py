"""Presents images, video files and streams as sequences of frames."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import cv2
import numpy as np

from ..core.directories import find_files
from ..core.images import read_rgb
from ..errors import UserError
from .live_stream import open_live_frames
from .video import MEDIA_SUFFIXES, VIDEO_SUFFIXES, SampledFrame, open_video

_STREAM_SCHEMES = ("rtsp", "rtsps", "rtmp", "http", "https")


@dataclass(frozen=True, eq=False)
class Frame:
    image: Path | np.ndarray  # an image file, or a video frame's BGR pixels
    number: int = 0
    seconds: float = 0
    time: datetime | None = None  # only in a live stream
    is_damaged: bool = False

    def copy_bgr(self) -> np.ndarray:
        """Return the pixels at full resolution. An image file is decoded again for this."""
        if isinstance(self.image, Path):
            return cv2.cvtColor(read_rgb(self.image), cv2.COLOR_RGB2BGR)
        return self.image.copy()


@dataclass(frozen=True)
class InputSource:
    name: str  # holds no password, so it can be printed
    relative_path: Path  # names the annotated copy and the collected frames
    location: Path | str  # a URL may hold a password

    @property
    def is_image(self) -> bool:
        location = self.location
        return isinstance(location, Path) and location.suffix.lower() not in VIDEO_SUFFIXES


@dataclass(frozen=True)
class Playback:
    frames: Iterator[Frame]
    fps: float = 0
    frame_count: int | None = None
    is_live: bool = False


def find_input_sources(
    location: str, on_error: Callable[[str], None] | None = None
) -> list[InputSource]:
    """List the sources at a path or URL. `on_error` is as for `find_files`."""
    if "://" in location:
        return [_parse_stream_url(location)]
    if not (path := Path(location)).exists():
        raise UserError(f"{path}: no such file or directory")
    if not path.is_dir():
        return [InputSource(str(path), Path(path.name), path)]
    files = [file for file in find_files(path, on_error) if file.suffix.lower() in MEDIA_SUFFIXES]
    if not files:
        find_files(path)  # raises if an unreadable directory is the cause
        raise UserError(f"{path}: holds no images and no video")
    return [InputSource(str(file), file.relative_to(path), file) for file in files]


def _parse_stream_url(url: str) -> InputSource:
    """Name the stream by its host alone, since cameras accept passwords in every other part."""
    scheme, _, remainder = url.partition("://")
    if scheme.lower() not in _STREAM_SCHEMES:
        raise UserError(f"a stream's URL must start with one of {', '.join(_STREAM_SCHEMES)}")
    authority = re.split("[/?#]", remainder)[0]
    # If the password has an unescaped `/`, `authority` ends with the start of that password.
    host = "..." if "@" in remainder[len(authority) :] else authority.rpartition("@")[2]
    return InputSource(f"{scheme}://{host}", Path("stream"), f"{scheme.lower()}://{remainder}")


@contextmanager
def open_playback(
    source: InputSource, every_seconds: float, log_message: Callable[[str], None]
) -> Iterator[Playback]:
    with open_video(location := source.location, source.name) as video:
        fps = min(video.fps, 1 / every_seconds) if every_seconds else video.fps
        # An HTTP source with a known duration is a recording, so no frame has to be skipped.
        if isinstance(location, Path) or (location.startswith("http") and video.duration_seconds):
            frames = (
                Frame(frame.bgr, frame.number, frame.seconds, is_damaged=frame.is_damaged)
                for frame in video.sample_frames(every_seconds, include_damaged=True)
            )
            yield Playback(frames, fps, round(video.duration_seconds * fps) or None)
            return
        with open_live_frames(video, location, log_message) as live_frames:
            yield Playback(_throttle_frames(live_frames, every_seconds), fps, is_live=True)


def _throttle_frames(frames: Iterator[SampledFrame], every_seconds: float) -> Iterator[Frame]:
    start_time = time.monotonic()
    for number, frame in enumerate(frames):
        read_time = time.monotonic()
        seconds = round(read_time - start_time, 3)
        yield Frame(frame.bgr, number, seconds, datetime.now(UTC), frame.is_damaged)
        time.sleep(max(read_time + every_seconds - time.monotonic(), 0))
