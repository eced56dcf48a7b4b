"""Confirms one camera's detections as alarms, and groups the alarms into events."""

from collections import deque
from dataclasses import dataclass
from itertools import islice

from ..errors import UserError

MAX_WINDOW = 10_000


@dataclass
class Event:
    number: int
    start_seconds: float
    end_seconds: float  # of its latest alarm


class Alarm:
    """Active while `needed` of the last `window` frames have a detection.

    An event lasts until there has been no alarm for `quiet_seconds`, so an intermittently
    detected fire is one event.
    """

    def __init__(self, needed: int = 3, window: int = 5, quiet_seconds: float = 60) -> None:
        if not 1 <= needed <= window <= MAX_WINDOW:
            limits = f"1 <= N <= M <= {MAX_WINDOW:,}, but got {needed} of {window}"
            raise UserError(f"an alarm needs N of M frames, where {limits}")
        if not quiet_seconds >= 0:  # also true for NaN
            raise UserError(f"quiet_seconds={quiet_seconds} must be 0 or more")
        self._needed, self._window, self._quiet_seconds = needed, window, quiet_seconds
        self._recent_frames: deque[bool] = deque(maxlen=window)
        self._event_count = 0
        self.event: Event | None = None  # the open event

    @property
    def is_pending(self) -> bool:
        """Whether the alarm is off, but later frames could confirm a recent detection."""
        relevant_count = self._window - self._needed + 1
        has_recent_detection = any(islice(reversed(self._recent_frames), relevant_count))
        return has_recent_detection and sum(self._recent_frames) < self._needed

    def update(self, seen: bool, seconds: float, is_last: bool = False) -> bool:
        """Add a frame, which has a detection if `seen`, and return whether the alarm is active.

        If `is_last` ends a recording of fewer than `needed` frames, all of them are needed.
        """
        (recent_frames := self._recent_frames).append(seen)
        is_active = sum(recent_frames) >= self._needed or (is_last and all(recent_frames))
        if is_active and not self.event:
            self._event_count += 1
            self.event = Event(self._event_count, seconds, seconds)
        elif is_active and self.event:
            self.event.end_seconds = seconds
        elif self.event and seconds - self.event.end_seconds >= self._quiet_seconds:
            self.event = None
        return is_active
