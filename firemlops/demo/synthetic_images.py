"""Draws synthetic landscapes with flames, plumes and hard negatives, for the demo and tests."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from firemlops.core.environment import get_usable_core_count

WIDTH, HEIGHT = 320, 240
CLASSES = ("fire", "smoke")
_Y, _X = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)
_DAY_SKY, _DUSK_SKY = ((70, 130, 215), (200, 220, 240)), ((20, 25, 65), (190, 110, 70))


class SyntheticImage:
    """One seeded image, with a YOLO label row for each flame and plume."""

    def __init__(self, seed: int, dusk_fraction: float) -> None:
        self.random = np.random.default_rng(seed)
        self.label_rows: list[str] = []
        is_dusk = self.random.random() < dusk_fraction
        self.light = self.random.uniform(0.3, 0.55) if is_dusk else self.random.uniform(0.85, 1.1)
        self.horizon = self.random.uniform(0.3, 0.55) * HEIGHT
        self._draw_sky(_DUSK_SKY if is_dusk else _DAY_SKY)
        for _ in range(self.random.integers(4)):
            self._draw_cloud()
        self._draw_hills()
        for _ in range(self.random.integers(1, 5) if is_dusk else 0):
            self._draw_lamp()
        if self.random.random() < 0.65:
            self._draw_fire()
        self.pixels += self.random.normal(0, 3, self.pixels.shape)

    def _sample_noise(self, cells: int) -> np.ndarray:
        coarse = self.random.normal(size=(cells, cells)).astype(np.float32)
        return cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)

    def _blend_colour(self, colour: np.ndarray, opacity: np.ndarray) -> None:
        x, y, w, h = cv2.boundingRect((opacity > 0.004).view(np.uint8))
        area = np.s_[y : y + h, x : x + w]
        paint = np.broadcast_to(colour.astype(np.float32), self.pixels.shape)[area]
        cover = opacity[area].clip(0, 1).astype(np.float32)[..., None]
        self.pixels[area] += (paint - self.pixels[area]) * cover

    def _add_label(self, name: str, visible: np.ndarray) -> None:
        x, y, w, h = cv2.boundingRect(visible.astype(np.uint8))
        if w and h:
            normalized_xywh = ((x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT)
            self.label_rows.append(
                f"{CLASSES.index(name)} " + " ".join(f"{v:.5f}" for v in normalized_xywh)
            )

    def _sample_ground_point(self) -> tuple[float, float]:
        x = self.random.uniform(0.1, 0.9) * WIDTH
        return x, self.random.uniform(self.horizon + 25, HEIGHT - 8)

    def _draw_sky(self, colours: tuple[tuple[int, ...], ...]) -> None:
        top, low = np.array(colours) + self.random.normal(0, 12, (2, 3))
        column = top + (low - top) * (_Y[:, :1, None] / self.horizon).clip(0, 1)
        self.pixels = column.astype(np.float32).repeat(WIDTH, 1)

    def _draw_cloud(self) -> None:
        x, y = self.random.uniform(0, WIDTH), self.random.uniform(0, self.horizon)
        size = self.random.uniform(25, 70)
        body = (
            1 - np.hypot((_X - x) / size, (_Y - y) / (0.35 * size)) + 0.15 * self._sample_noise(20)
        )
        self._blend_colour(np.full(3, self.random.uniform(190, 255) * self.light), 2 * body)

    def _draw_hills(self) -> None:
        for depth in range(3):
            ridge = self.horizon + 30 * depth + 8 * self._sample_noise(6)[0]
            colour = np.array((85, 110, 70)) - 12 * depth + self.random.normal(0, 10, 3)
            texture = 1 + 0.08 * self._sample_noise(30 + 20 * depth)[..., None]
            self._blend_colour(colour * texture * self.light, _Y - ridge)

    def _draw_lamp(self) -> None:
        x, y = self._sample_ground_point()
        distance = np.hypot(_X - x, _Y - y) / self.random.uniform(4, 13)
        self._blend_colour(
            np.array((255, self.random.uniform(110, 190), 40)), 1.5 * np.exp(-(distance**2))
        )
        self._blend_colour(np.array((255, 235, 170)), 2 * np.exp(-6 * distance**2))

    def _draw_fire(self) -> None:
        x, y = self._sample_ground_point()
        size = self.random.uniform(4.0, 7.3) ** 2
        visible_classes = self.random.choice(["fire", "smoke", "both"], p=(0.3, 0.2, 0.5))
        if visible_classes != "fire":
            self._draw_plume(x, y - 0.3 * size, self.random.uniform(60, 130))
        if visible_classes != "smoke":
            self._draw_flame(x, y, size)

    def _draw_plume(self, x: float, y: float, height: float) -> None:
        rise = ((y - _Y) / height).clip(0)
        centre = x + self.random.uniform(-0.5, 0.5) * height * rise**1.5
        body = 1 - np.abs(_X - centre) / (5 + 0.3 * height * rise) + 0.2 * self._sample_noise(24)
        opacity = (1.6 * body).clip(0, 0.9) * (4 * (1 - rise)).clip(0, 1) * (rise > 0)
        grey = self.random.uniform(110, 210) * (0.4 + 0.6 * self.light) + 10 * self._sample_noise(
            30
        )
        self._blend_colour(grey[..., None], opacity)
        self._add_label("smoke", opacity > 0.3)

    def _draw_flame(self, x: float, y: float, height: float) -> None:
        rise = (y - _Y) / height
        half_width = height * self.random.uniform(0.3, 0.55)
        tongues = 0.14 * self._sample_noise(90)[0] + 0.08 * self._sample_noise(50)
        heat = (1 - rise - ((_X - x) / half_width) ** 2 + tongues) * (rise > 0)
        self._blend_colour(np.array((235, 70, 15)), 6 * heat)
        self._blend_colour(np.array((255, 205, 60)), 2.5 * (heat - 0.35))
        self._add_label("fire", heat > 0.08)


def draw_scenes(directory: Path, split: str, seeds: range, dusk_fraction: float) -> None:
    """Add an image for each seed to a YOLO dataset. Only dusk images have lamps."""
    for kind in ("images", "labels"):
        (directory / kind / split).mkdir(parents=True, exist_ok=True)
    (directory / "classes.txt").write_text("\n".join(CLASSES) + "\n")

    def write_image(seed: int) -> None:
        image, name = SyntheticImage(seed, dusk_fraction), f"synthetic-{seed:05}"
        bgr = image.pixels.clip(0, 255).astype(np.uint8)[..., ::-1]
        cv2.imencode(".jpg", bgr)[1].tofile(directory / "images" / split / f"{name}.jpg")
        (directory / "labels" / split / f"{name}.txt").write_text("\n".join(image.label_rows))

    with ThreadPoolExecutor(get_usable_core_count()) as pool:
        list(pool.map(write_image, seeds))
