"""Turns one camera's frames into detections, alarms and events."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import UserError
from .alarm import Alarm, Event
from .detections import Detections
from .detector import Detector, ModelSource
from .letterbox import Image, LetterboxedImage, letterbox_image

if TYPE_CHECKING:
    from .zones import SafeZones


@dataclass(frozen=True, eq=False)
class FrameResult:
    """One frame's detections, and the camera's alarm state after it."""

    detections: Detections  # those that reach their threshold, in a safe zone or not
    suppressed: np.ndarray  # for each detection, whether it is in a safe zone
    alarm: bool
    event: Event | None  # the open event, which later alarms extend in place
    is_unconfirmed: bool  # there is no alarm, but later frames could confirm a detection
    is_review_candidate: bool  # a box outside the zones reached `review_fraction` of its threshold


class CameraPipeline:
    """All the state of one camera. It reads no clock, so a replay gives the same results.

    `model` is an ONNX file or a shared `Detector`. `thresholds` overrides the model's, for all
    classes or by name. `confirmation=(N, M)` alarms while N of the last M frames are positive.
    """

    def __init__(
        self,
        model: Detector | ModelSource,
        *,
        zones: SafeZones | Sequence[Any] | None = None,
        thresholds: float | Mapping[str, float] | None = None,
        confirmation: tuple[int, int] = (3, 5),
        quiet_seconds: float = 60,
        review_fraction: float = 1,
    ) -> None:
        match confirmation:
            case (int(needed), int(window)):
                self._alarm = Alarm(needed, window, quiet_seconds)
            case _:
                raise UserError(f"confirmation={confirmation!r} must be (N, M), such as (3, 5)")
        if zones is not None:
            from .zones import SafeZones  # Shapely is loaded only for a camera with zones

            zones = zones if isinstance(zones, SafeZones) else SafeZones(zones)
        self.zones: SafeZones | None = zones
        self._threshold_override = thresholds
        self._review_fraction = _check_fraction("review_fraction", review_fraction)
        self._last_timestamp_seconds = -math.inf
        self.set_model(model)

    def set_model(self, model: Detector | ModelSource) -> None:
        """Replace the model, and keep the recent frames and the open event.

        After a `UserError`, the previous model is still in use.
        """
        detector = model if isinstance(model, Detector) else Detector(model)
        self.thresholds = _resolve_thresholds(detector, self._threshold_override)
        self.detector = detector

    @property
    def min_score(self) -> float:
        """The lowest score that `update_tracks` uses, for the `conf` of a shared `Detector`."""
        return self._review_fraction * min(self.thresholds.values())

    def process_frame(
        self, image: Image, timestamp_seconds: float, *, is_bgr: bool = False, is_last: bool = False
    ) -> FrameResult:
        """Run `build_input`, `run_detector` and `update_tracks` on a path or a uint8 RGB array."""
        network_input = self.build_input(image, timestamp_seconds, is_bgr=is_bgr)
        detections = self.run_detector(network_input)
        return self.update_tracks(detections, timestamp_seconds, is_last=is_last)

    def build_input(
        self, image: Image, timestamp_seconds: float, *, is_bgr: bool = False
    ) -> LetterboxedImage:
        """Decode and letterbox `image`. `is_bgr` marks an array in OpenCV's channel order."""
        self._check_timestamp(timestamp_seconds)
        return letterbox_image(image, self.detector.imgsz, is_bgr)

    def run_detector(self, network_input: LetterboxedImage) -> Detections:
        """Return every box down to `min_score`. It changes no state, so threads may call it."""
        return self.detector.predict(network_input, self.min_score)

    def update_tracks(
        self, detections: Detections, timestamp_seconds: float, *, is_last: bool = False
    ) -> FrameResult:
        """Apply the thresholds, the zones and the confirmation rule to the next frame's boxes.

        `is_last` marks the end of a recording, which may be too short for the confirmation rule.
        """
        self._check_timestamp(timestamp_seconds)
        thresholds = self._get_box_thresholds(detections)
        suppressed = self._compute_suppression_mask(detections)
        passes_threshold = detections.scores >= thresholds
        passes_review = detections.scores >= self._review_fraction * thresholds
        self._last_timestamp_seconds = timestamp_seconds = float(timestamp_seconds)
        is_positive = bool(passes_threshold[~suppressed].any())
        is_alarm = self._alarm.update(is_positive, timestamp_seconds, is_last)
        return FrameResult(
            detections=detections[passes_threshold],
            suppressed=suppressed[passes_threshold],
            alarm=is_alarm,
            event=self._alarm.event,
            is_unconfirmed=self._alarm.is_pending and not is_alarm,
            is_review_candidate=bool(passes_review[~suppressed].any()),
        )

    def is_positive(self, detections: Detections) -> bool:
        """Whether a box outside the zones reaches its threshold. It changes no state."""
        passes_threshold = detections.scores >= self._get_box_thresholds(detections)
        return not self._compute_suppression_mask(detections[passes_threshold]).all()

    def _get_box_thresholds(self, detections: Detections) -> np.ndarray:
        try:
            return np.array([self.thresholds[label] for label in detections.labels.tolist()])
        except KeyError as error:
            raise UserError(
                f"a detection has the label {error}, but the model has {self.detector.classes}"
            ) from None

    def _compute_suppression_mask(self, detections: Detections) -> np.ndarray:
        if self.zones is None or not len(detections):
            return np.zeros(len(detections), bool)
        if detections.source_wh is None:
            raise UserError("safe zones need the frame's size, but detections.source_wh is None")
        return self.zones.suppress(detections.xyxy, detections.source_wh)

    def _check_timestamp(self, timestamp_seconds: Any) -> None:
        if not (isinstance(timestamp_seconds, Real) and math.isfinite(timestamp_seconds)):
            raise UserError(f"timestamp_seconds={timestamp_seconds!r} must be a finite number")
        if timestamp_seconds < self._last_timestamp_seconds:
            raise UserError(
                f"timestamp_seconds={timestamp_seconds} is before the previous frame's, "
                f"{self._last_timestamp_seconds}. Pass one camera's frames in order"
            )


def _resolve_thresholds(
    detector: Detector, override: float | Mapping[str, float] | None
) -> dict[str, float]:
    if override is None:
        return dict(detector.thresholds)
    if not isinstance(override, Mapping):
        return dict.fromkeys(detector.classes, _check_fraction("thresholds", override))
    if unknown_classes := [name for name in override if name not in detector.classes]:
        raise UserError(f"thresholds names {unknown_classes}, but the model has {detector.classes}")
    return detector.thresholds | {
        name: _check_fraction(f"thresholds[{name!r}]", value) for name, value in override.items()
    }


def _check_fraction(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise UserError(f"{name}={value!r} must be a number from 0 to 1")
    return float(value)
