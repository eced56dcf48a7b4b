"""Random transforms. Each is sampled once, then applied to all the arrays of one training image."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from firemlops.models.recipe import Recipe

PADDING_VALUE = 114  # the grey that inference pads with
_MAX_SHIFT = 0.1  # as a fraction of the output's side
_MAX_HUE_SHIFT = 0.015  # as a fraction of the hue circle
_MIN_BOX_SIDE = 2  # pixels
_MIN_VISIBLE_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class AffineTransform:
    """Puts one image, or the four tiles of a mosaic, on a canvas, and warps that to a square.

    Coordinates are continuous: the first pixel covers 0 to 1.
    """

    tile_xyxy: np.ndarray  # (tiles, 4) on the canvas
    matrix: np.ndarray  # (2, 3) from the canvas to the output
    output_side: int

    @classmethod
    def sample(
        cls, sizes_wh: np.ndarray, output_side: int, recipe: Recipe, generator: np.random.Generator
    ) -> AffineTransform:
        """Zoom, rotation, shift and flip, for one or four images of `sizes_wh`."""
        if len(sizes_wh) == 1:
            origins, centre = np.zeros_like(sizes_wh), sizes_wh[0] / 2
        else:
            origins = output_side - sizes_wh * [(1, 1), (0, 1), (1, 0), (0, 0)]
            centre = output_side * generator.uniform(0.5, 1.5, 2)
        angle, zoom = generator.uniform(-1, 1, 2) * [recipe.rotation, recipe.scale] + [0, 1]
        linear = cv2.getRotationMatrix2D((0, 0), angle, zoom)[:, :2]
        linear[0] *= generator.choice([-1, 1])
        shift = output_side * (0.5 + generator.uniform(-_MAX_SHIFT, _MAX_SHIFT, 2))
        matrix = np.column_stack([linear, shift - linear @ centre])
        return cls(np.hstack([origins, origins + sizes_wh]), matrix, output_side)

    def warp_arrays(
        self, tiles: Sequence[np.ndarray], stride: int = 1, fill_value: float = PADDING_VALUE
    ) -> np.ndarray:
        """Each tile is (height, width, channels), with one cell for every `stride` pixels."""
        canvas = tiles[0]
        if len(tiles) > 1:
            cells = self.tile_xyxy // stride
            width, height = cells[:, 2:].max(0)
            canvas = np.full((height, width, canvas.shape[2]), fill_value, canvas.dtype)
            for tile, (left, top, right, bottom) in zip(tiles, cells, strict=True):
                canvas[top:bottom, left:right] = tile
        # OpenCV puts a cell's centre, not its corner, at whole coordinates.
        linear, shift = self.matrix[:, :2], self.matrix[:, 2] / stride
        matrix = np.column_stack([linear, shift + (linear.sum(1) - 1) / 2])
        side = self.output_side // stride
        return cv2.warpAffine(canvas, matrix, (side, side), borderValue=(fill_value,) * 4)

    def warp_boxes(self, xyxy_by_tile: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """All tiles' boxes clipped to the output, and a mask of those that remain visible."""
        origins = np.tile(self.tile_xyxy[:, :2], 2)
        xyxy = np.concatenate([*map(np.add, xyxy_by_tile, origins, strict=True)])
        corners = xyxy[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ self.matrix[:, :2].T
        warped = np.hstack([corners.min(1), corners.max(1)]) + np.tile(self.matrix[:, 2], 2)
        clipped = warped.clip(0, self.output_side)
        full_wh, clipped_wh = (boxes[:, 2:] - boxes[:, :2] for boxes in (warped, clipped))
        has_enough_area = clipped_wh.prod(1) > _MIN_VISIBLE_FRACTION * full_wh.prod(1)
        return clipped, has_enough_area & (clipped_wh > _MIN_BOX_SIDE).all(1)


@dataclass(frozen=True, eq=False)
class ColourTransform:
    hsv_table: np.ndarray  # (256, 1, 3)
    contrast_factor: float

    @classmethod
    def sample(cls, recipe: Recipe, generator: np.random.Generator) -> ColourTransform:
        limits = [_MAX_HUE_SHIFT, recipe.colour, recipe.colour, recipe.contrast]
        hue, saturation, brightness, contrast = generator.uniform(-1, 1, 4) * limits
        levels = np.arange(256)
        table = [(levels + 180 * hue) % 180, levels * (1 + saturation), levels * (1 + brightness)]
        return cls(np.stack(table, 1).clip(0, 255).astype(np.uint8)[:, None], 1 + contrast)

    def apply(self, rgb: np.ndarray) -> np.ndarray:
        hsv = cv2.LUT(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV), self.hsv_table)
        rgb = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
        if self.contrast_factor == 1:
            return rgb
        offset = (1 - self.contrast_factor) * cv2.mean(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))[0]
        return cv2.addWeighted(rgb, self.contrast_factor, rgb, 0, offset)
