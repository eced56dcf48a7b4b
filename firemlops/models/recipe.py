"""A detector's default hyperparameters, which `auto` in params.yaml selects."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    """params.yaml documents the fields that it can override."""

    imgsz: int = 320
    batch: int = 16
    epochs: int = 100
    optimizer: Literal["AdamW", "Adam", "SGD"] = "AdamW"
    lr: float = 0.003
    final_lr: float = 0.02  # as a fraction of `lr`
    restart_every: int | None = None  # epochs between warm restarts of the cosine decay
    momentum: float = 0.9
    weight_decay: float = 0.01
    backbone_lr: float = 0.2
    freeze_stem: bool = True
    distill: float = 0.8
    mosaic: float = 0.5
    interference: float = 0.0
    scale: float = 0.5
    rotation: float = 0.0  # the maximum, in degrees, in both directions
    colour: float = 0.4
    contrast: float = 0.0  # the maximum relative change
