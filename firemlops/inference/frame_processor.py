"""Runs the frames of an input source through a `CameraPipeline`, on every core."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.parallel import call_capturing_error, map_with_prefetch
from ..errors import UserError
from .camera_pipeline import CameraPipeline, FrameResult
from .detections import Detections
from .detector import Detector
from .input_sources import Frame, InputSource, Playback

if TYPE_CHECKING:
    from .zones import SafeZones


class FrameReport(NamedTuple):
    """A `FrameResult`, with the frame and the camera that it is for."""

    source: InputSource
    frame: Frame
    camera: str | None
    zones: SafeZones | None
    result: FrameResult

    def to_document(self) -> dict[str, Any]:
        result, frame = self.result, self.frame
        boxes = zip(result.detections.to_list(), result.suppressed.tolist(), strict=True)
        document = {
            "source": self.source.name,
            "alarm": result.alarm,
            "detections": [box | {"suppressed": suppressed} for box, suppressed in boxes],
        }
        if self.camera:
            document["camera"] = self.camera
        if not self.source.is_image:
            event_number = result.event.number if result.event else None
            document |= {"frame": frame.number, "seconds": frame.seconds, "event": event_number}
            document["unconfirmed"] = result.is_unconfirmed
        if frame.time:
            document["time"] = frame.time.isoformat(timespec="milliseconds")
        return document


@dataclass(frozen=True)
class FrameProcessor:
    detector: Detector
    create_pipeline: Callable[..., CameraPipeline] = CameraPipeline  # takes a detector and `zones`
    camera: str | None = None
    zones_by_camera: Mapping[str, SafeZones] = field(default_factory=dict)  # "" for no camera
    camera_by_file: Mapping[Path, str] = field(default_factory=dict)  # if `camera` is None

    def process_video(self, source: InputSource, playback: Playback) -> Iterator[FrameReport]:
        # A live frame must not wait for later frames, so it gets all threads and no prefetch.
        is_live, frames = playback.is_live, playback.frames
        detector = self.detector if is_live else self.detector.single_threaded
        camera, pipeline = self._create_camera_pipeline(source, detector)

        def detect_boxes(frame: Frame) -> tuple[Frame, Detections]:
            network_input = pipeline.build_input(frame.image, frame.seconds, is_bgr=True)
            return frame, pipeline.run_detector(network_input)

        map_frames = partial(map_with_prefetch, thread_count=self.detector.threads)
        outputs = map(detect_boxes, frames) if is_live else map_frames(detect_boxes, frames)
        # A damaged frame can show a fire, but is no evidence that there is none.
        usable_outputs = (
            (frame, detections)
            for frame, detections in outputs
            if not frame.is_damaged or pipeline.is_positive(detections)
        )
        marked = zip(usable_outputs, repeat(False)) if is_live else _mark_last(usable_outputs)
        for (frame, detections), is_last in marked:
            result = pipeline.update_tracks(detections, frame.seconds, is_last=is_last)
            yield FrameReport(source, frame, camera, pipeline.zones, result)

    def process_images(self, sources: Sequence[InputSource]) -> Iterator[FrameReport | str]:
        """Yield each image's report, or the message of its error."""
        detector = self.detector.single_threaded if len(sources) > 1 else self.detector

        def process_image(source: InputSource) -> FrameReport:
            """An image is a recording of one frame: it needs no confirmation and has no event."""
            camera, pipeline = self._create_camera_pipeline(source, detector)
            frame = Frame(Path(source.location))
            result = pipeline.process_frame(frame.image, frame.seconds, is_last=True)
            return FrameReport(source, frame, camera, pipeline.zones, replace(result, event=None))

        process_safely = partial(call_capturing_error, process_image)
        return map_with_prefetch(process_safely, sources, self.detector.threads)

    def _create_camera_pipeline(
        self, source: InputSource, detector: Detector
    ) -> tuple[str | None, CameraPipeline]:
        camera = self.camera or self.camera_by_file.get(Path(source.location))
        return camera, self.create_pipeline(detector, zones=self.zones_by_camera.get(camera or ""))


def _mark_last[Item](items: Iterator[Item]) -> Iterator[tuple[Item, bool]]:
    """Pair each item with whether it is the last, also where an error ends `items`."""
    if (previous := next(items, None)) is None:
        return
    try:
        for item in items:
            yield previous, False
            previous = item
    except UserError:
        yield previous, True
        raise
    yield previous, True
