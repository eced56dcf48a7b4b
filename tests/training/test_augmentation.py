from dataclasses import replace

import numpy as np
import pytest
import torch
from torchvision.transforms.functional import adjust_contrast

from firemlops.models.recipe import Recipe
from firemlops.training.augmentation import AffineTransform, ColourTransform

SIDE = 128


def draw_tile(width, height, xyxy, channel_count=3):
    tile = np.zeros((height, width, channel_count), np.uint8)
    tile[xyxy[1] : xyxy[3], xyxy[0] : xyxy[2]] = 255
    return tile


def find_extent(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize(("tile_count", "rotation"), [(1, 0), (1, 20), (4, 0)])
def test_a_box_stays_on_its_pixels(tile_count, rotation):
    sizes_wh = np.array([(128, 96), (64, 128), (128, 128), (128, 32)])[:tile_count]
    xyxy, visible_count = [20, 8, 60, 28], 0
    for seed in range(40):
        generator, recipe = np.random.default_rng(seed), Recipe(rotation=rotation)
        transform = AffineTransform.sample(sizes_wh, SIDE, recipe, generator)
        boxes = [np.array([xyxy] * (i == seed % tile_count)).reshape(-1, 4) for i in range(4)]
        tiles = [draw_tile(*size, xyxy) * len(boxes[i]) for i, size in enumerate(sizes_wh)]
        (warped,), (is_visible,) = transform.warp_boxes(boxes[:tile_count])
        if is_visible and (not rotation or 0 < warped.min() < warped.max() < SIDE):
            mask = transform.warp_arrays(tiles)[..., 0] > 127
            assert find_extent(mask) == pytest.approx(warped, abs=1.5 if rotation else 0.6)
            visible_count += 1
    assert visible_count >= 10


@pytest.mark.parametrize("tile_count", [1, 4])
def test_one_transform_fits_six_channels_and_a_feature_map(tile_count):
    sizes_wh, stride = np.full((tile_count, 2), SIDE), 8
    transform = AffineTransform.sample(sizes_wh, SIDE, Recipe(), np.random.default_rng(1))
    frames = np.random.default_rng(0).integers(256, size=(tile_count, SIDE, SIDE, 6), dtype="uint8")
    separately = [transform.warp_arrays([*rgb.copy()]) for rgb in np.split(frames, 2, axis=3)]
    assert np.abs(transform.warp_arrays([*frames]) - np.dstack(separately).astype(int)).max() <= 8

    # Each cell holds the canvas coordinates of its centre, which interpolation keeps exact.
    centres = np.dstack(np.meshgrid(*[np.arange(stride / 2, SIDE, stride)] * 2))
    maps = [np.tile(centres + origin, 8).astype("float32") for origin in transform.tile_xyxy[:, :2]]
    warped = transform.warp_arrays(maps, stride, fill_value=np.nan)
    positions = warped[..., -2:] @ transform.matrix[:, :2].T + transform.matrix[:, 2]
    assert warped.shape == (16, 16, 16) and np.isfinite(positions).mean() > 0.2
    assert np.nanmax(np.abs(positions - centres)) < 0.3


def test_a_box_that_is_mostly_outside_or_tiny_is_dropped():
    identity = AffineTransform(np.array([[0, 0, 200, 200]]), np.eye(2, 3), SIDE)
    xyxy = np.array([[100, 0, 200, 50], [124, 0, 200, 50], [5, 5, 7, 50], [130, 0, 200, 50]])
    clipped, is_visible = identity.warp_boxes([xyxy])
    assert clipped[is_visible].tolist() == [[100, 0, 128, 50]]


def test_zoom_and_flip_cover_the_recipes_range():
    generator, sizes_wh = np.random.default_rng(0), np.array([[SIDE, SIDE]])
    samples = [AffineTransform.sample(sizes_wh, SIDE, Recipe(), generator) for _ in range(400)]
    x_scales, y_scales = np.array([sample.matrix.diagonal() for sample in samples]).T
    assert (y_scales.min(), y_scales.max()) == pytest.approx((0.5, 1.5), abs=0.03)
    assert np.abs(x_scales) == pytest.approx(y_scales) and 0.4 < (x_scales < 0).mean() < 0.6


def test_colour_changes_brightness_but_a_flame_stays_orange():
    flame, generator = np.full((2, 2, 3), (170, 90, 20), np.uint8), np.random.default_rng(0)
    transforms = [ColourTransform.sample(Recipe(colour=0.4), generator) for _ in range(200)]
    red, green, blue = np.array([transform.apply(flame)[0, 0] for transform in transforms]).T
    assert (red > green).all() and (green > blue).all()
    assert (red.min(), red.max()) == pytest.approx((170 * 0.6, 170 * 1.4), abs=5)


def test_contrast_matches_torchvisions():
    rgb = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    transform = ColourTransform.sample(Recipe(contrast=0.5), np.random.default_rng(0))
    plain = torch.from_numpy(replace(transform, contrast_factor=1).apply(rgb))
    expected = adjust_contrast(plain.permute(2, 0, 1), transform.contrast_factor).permute(1, 2, 0)
    assert abs(transform.contrast_factor - 1) > 0.1
    assert transform.apply(rgb) == pytest.approx(expected.numpy().astype(int), abs=1)
