"""A toy dataset, and real ONNX detectors for it whose errors are configured, not trained.

In an image's lower half, a red cell is a fire, a small blue cell is a small fire, and a green cell
is a lamp (a hard negative). A fire's score is its brightness level, from 0 to 1.
"""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import cv2
import numpy as np
import torch
from helpers import CLASSES, build_untrained_network
from torch.nn.functional import avg_pool2d

from firemlops.core.files import compute_file_sha256, write_atomically, write_json
from firemlops.data.catalog.records import LABELLED_SPLITS, MANIFEST, Box, Record, write_rows
from firemlops.inference.contract import ModelInfo
from firemlops.models import zoo
from firemlops.models.backbone import convert_pixels_to_floats
from firemlops.models.lineage import Lineage
from firemlops.registry.promotion import gate_candidate
from firemlops.registry.register import register_if_new
from firemlops.stages import evaluate
from firemlops.stages.artifacts import write_curve
from firemlops.training.onnx_export import convert_to_onnx, serialise_model
from firemlops.workspace.datasets.catalog import load_catalog

SIDE, CELL, SMALL_CELL = 64, 16, 4
INJECTION_TEXT = '<img src=x onerror="alert(1)">{{7*7}}'


@dataclass(eq=False)
class ToyDetector(torch.nn.Module):
    min_fire_level: float = 0.65  # fires above this level are detected
    min_fire_level_at_night: float | None = None
    detects_small_fires: bool = True
    min_lamp_level: float = 0.97  # lamps above this level are false positives
    bias: float = 0
    extra_matmul_count: int = 0  # increases the latency, and changes no output

    def __post_init__(self):
        super().__init__()
        self.spec = SimpleNamespace(classes=CLASSES)

    def create_fused_copy(self):
        return self

    def detect_pixels(self, pixels):
        images = convert_pixels_to_floats(pixels)
        is_night = (images[:, 1, :1, 0] < 0.3).float()
        min_level = self.min_fire_level + is_night * (
            (self.min_fire_level_at_night or self.min_fire_level) - self.min_fire_level
        )
        boxes, scores = [], []
        for side in (CELL, SMALL_CELL):
            cells = avg_pool2d(images, side)
            rows, columns = (torch.arange(n).float() * side for n in cells.shape[2:])
            y, x = (axis.flatten() for axis in torch.meshgrid(rows, columns, indexing="ij"))
            red, green, blue = cells.flatten(2).unbind(1)
            level = red if side == CELL else blue * float(self.detects_small_fires)
            lamp = 0.52 * (green > self.min_lamp_level) * float(side == CELL)
            scores.append((level * (level > min_level) + lamp + self.bias) * (y >= SIDE / 2))
            boxes.append(torch.stack([x, y, x + side, y + side], 1) + 0 * red[..., None])
        fire, matrix = torch.cat(scores, 1), images.flatten(1)[:, :400, None].expand(-1, -1, 400)
        for _ in range(self.extra_matmul_count):
            matrix = (matrix @ matrix).tanh()
        fire = fire + (matrix.mean((1, 2))[:, None] > 9) if self.extra_matmul_count else fire
        return torch.cat(boxes, 1), torch.stack([fire, 0 * fire], 2)

    def save(self, path):
        info = ModelInfo(
            classes=CLASSES, imgsz=SIDE, nms_iou=0.5, thresholds=dict.fromkeys(CLASSES, 0.5)
        )
        write_atomically(path, serialise_model(convert_to_onnx(self), info))
        return path


def draw_toy_image(kind, level=1.0, column=0, night=False):
    """Return the RGB pixels and the box."""
    rgb = np.zeros((SIDE, SIDE, 3), np.uint8)
    rgb[: SIDE // 2] = (0, 0, 60) if night else (150, 190, 255)
    side, channel = {"fire": (CELL, 0), "lamp": (CELL, 1), "small": (SMALL_CELL, 2)}[kind]
    x, y = column * CELL, SIDE - CELL
    rgb[y : y + side, x : x + side, channel] = round(255 * level)
    return rgb, Box("fire", x, y, x + side, y + side)


def write_toy_dataset(workspace):
    """Write 200 test images, a quarter of them dark, and 4 training images."""
    random, frames = np.random.default_rng(0), {}
    for index in range(204):
        kind = ("fire", "fire", "small", "lamp", "lamp")[index % 5]
        fields = {"split": "test" if index < 200 else "train", "group": str(index)}
        fields |= {"night": index % 4 == 0, "tag": INJECTION_TEXT if kind == "lamp" else None}
        frames[f"{INJECTION_TEXT}{index}.png"] = build_toy_frame(
            kind, random.uniform(0.55, 1), index % 3, **fields
        )
    write_source(workspace, "toy", frames)
    write_splits(workspace)


def write_splits(workspace):
    records = load_catalog(workspace)
    for split in LABELLED_SPLITS:
        write_rows(workspace.get_split_path(split), [r for r in records if r.split == split])


def register_toy_model(registry, toy, trained_on=("train",), parent=None, git_commit="commit"):
    """Register `toy` as the result of a training run, warm-started from version `parent`."""
    workspace, weights = registry.workspace, build_untrained_network("tiny-eca-l3")
    weights.lineage = Lineage([r.sha256 for r in load_catalog(workspace) if r.split in trained_on])
    if parent:
        weights.lineage = replace(weights.lineage, parent="champion")
        write_json(
            workspace.start_metadata_path, workspace.read_start_metadata() | {"version": parent}
        )
    for role in ("teacher", "student"):
        zoo.save_network(weights if role == "student" else None, workspace.get_weights_path(role))
        write_curve(workspace.get_curve_path(role), ["epoch"], [])
    stage = {"cmd": "", "deps": [{"path": "data", "md5": "a" * 32}]}
    write_json(workspace.root / "dvc.lock", {"schema": "2.0", "stages": {"validate": stage}})
    toy.save(workspace.onnx)
    evaluate.run(workspace)
    return register_if_new(registry, git_commit)


def gate_toy_model(registry, toy, **options):
    return gate_candidate(registry, register_toy_model(registry, toy, **options))


def write_source(workspace, name, frames):
    """`frames` maps a name to its pixels and the record's other fields."""
    directory, records = workspace.sources / name, []
    (directory / "images").mkdir(parents=True)
    for index, (key, (rgb, fields)) in enumerate(frames.items()):
        rgb[1, 1, :2] = divmod(index + 256 * len(name), 256)  # no two files are the same
        cv2.imwrite(file := directory / "images" / f"{index}.png", rgb[..., ::-1])
        path, (height, width) = str(file.relative_to(workspace.root)), rgb.shape[:2]
        metadata = {
            "sha256": compute_file_sha256(file),
            "path": path,
            "width": width,
            "height": height,
        }
        records.append(Record(**metadata | {"name": key, "group": key} | fields))
    write_rows(directory / MANIFEST, records)
    return records


def build_toy_frame(kind, level=1.0, column=0, split="pool", night=False, **fields):
    """Build a frame for `write_source`. It has true labels unless in the pool or given `boxes`."""
    rgb, box = draw_toy_image(kind, level, column, night)
    boxes = None if split == "pool" else (box,) * (kind != "lamp")
    return rgb, {"split": split, "boxes": boxes} | fields
