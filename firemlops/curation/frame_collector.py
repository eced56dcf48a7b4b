"""Selects frames for labelling while `detect` runs, and saves them to the inbox."""

import math
from functools import cached_property
from pathlib import Path

import cv2

from firemlops.core.images import IMAGE_SUFFIXES
from firemlops.data.catalog.inbox import FrameMetadata, Inbox
from firemlops.data.importing.video_frames import build_sequence_name
from firemlops.inference.alarm import Event
from firemlops.inference.frame_processor import FrameReport
from firemlops.inference.input_sources import InputSource

_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 2, 1800


class FrameCollector:
    def __init__(self, inbox: Inbox, quota: int) -> None:
        self._inbox, self._quota = inbox, quota
        self._sampler: _FrameSampler | None = None
        self.saved_count = 0

    @property
    def is_full(self) -> bool:
        return len(self._inbox.read_todays_keys()) >= self._quota

    def collect_frame(self, report: FrameReport) -> None:
        """Save the frame if it is a review candidate, is due, and fits in the quota."""
        if report.frame.is_damaged or not report.result.is_review_candidate:
            return
        if not self._sampler or self._sampler.source != report.source:
            self._sampler = _FrameSampler(report.source)
        if self._sampler.accept_frame(report) and not self.is_full:
            metadata = self._sampler.build_metadata(report)
            self.saved_count += self._inbox.add_frame(*_encode_frame(report), metadata, self._quota)


class _FrameSampler:
    def __init__(self, source: InputSource) -> None:
        self.source = source
        # A name in a legacy encoding cannot be stored in JSON unchanged.
        self._name = source.relative_path.as_posix().encode(errors="replace").decode()
        self._last_seconds, self._interval_seconds = -math.inf, 0
        self._event: Event | None = None

    def accept_frame(self, report: FrameReport) -> bool:
        """Back off exponentially while a detection persists, so a lamp cannot use up the quota."""
        event, elapsed_seconds = report.result.event, report.frame.seconds - self._last_seconds
        is_new_event = event is not None and event is not self._event
        if elapsed_seconds < self._interval_seconds and not is_new_event:
            return False
        is_ongoing = elapsed_seconds < 2 * self._interval_seconds and not is_new_event
        next_interval = 2 * self._interval_seconds if is_ongoing else _MIN_INTERVAL_SECONDS
        self._interval_seconds = min(next_interval, _MAX_INTERVAL_SECONDS)
        self._last_seconds, self._event = report.frame.seconds, event or self._event
        return True

    def build_metadata(self, report: FrameReport) -> FrameMetadata:
        frame, camera = report.frame, report.camera
        if self.source.is_image:
            return FrameMetadata(name=self._name, camera=camera)
        if frame.time:
            sequence = f"{camera or self.source.name} {frame.time:%Y-%m-%d}"
            name = f"{frame.time:%Y%m%dT%H%M%S}.jpg"
            return FrameMetadata(name=name, camera=camera, sequence=sequence, time=frame.time)
        name, sequence = f"{self._name}-{frame.number:06}.jpg", self._recording_sequence
        return FrameMetadata(name=name, camera=camera, sequence=sequence, seconds=frame.seconds)

    @cached_property
    def _recording_sequence(self) -> str:
        if isinstance(self.source.location, Path):
            return build_sequence_name(self.source.location, self._name)
        return self.source.name


def _encode_frame(report: FrameReport) -> tuple[bytes, str]:
    """Return the content and suffix. An image file is unchanged, so its hash finds a duplicate."""
    if (suffix := report.source.relative_path.suffix.lower()) in IMAGE_SUFFIXES:
        return Path(report.source.location).read_bytes(), suffix
    return cv2.imencode(".jpg", report.frame.copy_bgr())[1].tobytes(), ".jpg"
