"""Reads a live stream: skips frames to stay current, and reconnects after a drop."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event

from ..errors import UserError
from .video import SampledFrame, Video, open_video

_RETRY_INTERVAL_SECONDS = 1
_DAMAGE_REPORT_INTERVAL_SECONDS = 60


@contextmanager
def open_live_frames(
    video: Video, url: str, log_message: Callable[[str], None]
) -> Iterator[Iterator[SampledFrame]]:
    """Yield an iterator that always gives the latest frame, as a backlog would delay an alarm."""
    buffer: deque[SampledFrame] = deque(maxlen=1)
    frame_available, stop_requested = Event(), Event()

    def read_connection(connection: Video) -> None:
        reported_count, next_report_time = 0, 0.0
        with suppress(UserError):
            for frame in connection.sample_frames(0, include_damaged=True):
                if stop_requested.is_set():
                    break
                buffer.append(frame)
                frame_available.set()
                has_new_damage = frame.is_damaged or connection.failure_count > reported_count
                if has_new_damage and time.monotonic() >= next_report_time:
                    log_message(f"{video.name}: some frames could not be decoded.")
                    reported_count = connection.failure_count
                    next_report_time = time.monotonic() + _DAMAGE_REPORT_INTERVAL_SECONDS
        connection.close()  # many cameras allow few connections
        if not stop_requested.is_set():
            log_message(f"{video.name}: the stream dropped. Detection is paused until it is back.")

    def read_stream() -> None:
        read_connection(video)
        while not stop_requested.wait(_RETRY_INTERVAL_SECONDS):
            with suppress(UserError), open_video(url, video.name) as connection:
                log_message(f"{video.name}: reconnected.")
                read_connection(connection)

    def iterate_latest_frames() -> Iterator[SampledFrame]:
        while not reader.done():
            frame_available.wait(_RETRY_INTERVAL_SECONDS)
            frame_available.clear()
            if buffer:
                yield buffer.pop()
        reader.result()  # raises the reader's exception, which would otherwise be lost

    with ThreadPoolExecutor(1) as executor:
        reader = executor.submit(read_stream)
        try:
            yield iterate_latest_frames()
        finally:
            stop_requested.set()
