"""The regions of a camera's view where fire or smoke is harmless, such as a chimney."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from ..errors import UserError

MAX_CORNERS = 10_000
_MIN_SUPPRESSED_FRACTION = 0.5  # of a box's area
_TOLERANCE = 1e-9


class SafeZones:
    """Each zone is a rectangle `[x1, y1, x2, y2]` or a polygon `[[x, y], ...]`.

    Coordinates are fractions of the frame, or with `size_wh`, pixels of a frame of that size.
    """

    def __init__(self, zones: Sequence[Any], size_wh: Sequence[float] | None = None) -> None:
        polygons = []
        for number, zone in enumerate(zones, start=1):
            try:
                polygons.append(_create_polygon(zone, size_wh))
            except UserError as error:
                raise UserError(f"zone {number}: {error}") from None
        # Where zones overlap, the overlap must not count twice.
        self._union = shapely.union_all(polygons)

    def suppress(self, xyxy: np.ndarray, frame_wh: Sequence[int]) -> np.ndarray:
        """Return whether half or more of each box lies in the zones. `xyxy` is in pixels."""
        boxes = shapely.box(*(xyxy / np.tile(frame_wh, 2)).T)
        overlap_area = shapely.area(shapely.intersection(boxes, self._union))
        return overlap_area > (_MIN_SUPPRESSED_FRACTION - _TOLERANCE) * shapely.area(boxes)

    def compute_outlines(self, frame_wh: Sequence[int]) -> list[np.ndarray]:
        rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(self._union)))
        return [(ring * frame_wh).round().astype(np.int32) for ring in rings]


def _create_polygon(zone: Any, size_wh: Sequence[float] | None) -> shapely.Polygon:
    try:
        corners = np.array(zone, float)
    except TypeError, ValueError:
        corners = np.empty(0)
    if corners.shape == (4,):
        if not (corners[:2] < corners[2:]).all():
            raise UserError("a rectangle is x1, y1, x2, y2, from top left to bottom right")
        corners = corners[[[0, 1], [2, 1], [2, 3], [0, 3]]]
    if corners.ndim != 2 or corners.shape[1] != 2 or not 3 <= len(corners) <= MAX_CORNERS:
        raise UserError(f"expected x1, y1, x2, y2, or 3 to {MAX_CORNERS:,} corners of x and y")
    fractions = corners / (size_wh or 1)
    # Pixels read as fractions could cover the whole frame, and suppress every alarm.
    if not ((fractions >= 0) & (fractions <= 1)).all():
        units = "pixels within `size`" if size_wh else "fractions of the frame, from 0 to 1"
        raise UserError(f"lies outside the frame: its coordinates must be {units}")
    if not (polygon := shapely.Polygon(fractions)).is_valid:
        raise UserError("its edges cross, or it has no area")
    return polygon
