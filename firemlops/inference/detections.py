"""The boxes that a detector predicts for one image."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, sorted by descending score."""

    xyxy: np.ndarray  # (n, 4), in pixels of the source image
    scores: np.ndarray
    labels: np.ndarray  # class names
    source_wh: tuple[int, int] | None = None  # the source image's size, which safe zones need

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: np.ndarray) -> Detections:
        return Detections(self.xyxy[index], self.scores[index], self.labels[index], self.source_wh)

    @property
    def alarm(self) -> bool:
        return len(self) > 0

    def compute_relative_scores(self, thresholds: Mapping[str, float]) -> np.ndarray:
        """Divide each score by its class's threshold. A result of 1 or more raises an alarm."""
        return self.scores / np.array([thresholds[label] for label in self.labels])

    def to_list(self) -> list[dict[str, Any]]:
        return [
            {"label": str(label), "score": round(float(score), 4), "xyxy": box.round(1).tolist()}
            for label, score, box in zip(self.labels, self.scores, self.xyxy, strict=True)
        ]
