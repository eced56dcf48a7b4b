"""The `train`, `teacher`, `student` and `export` sections of params.yaml. It imports no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from firemlops.core.settings import (
    Auto,
    Fraction,
    NonEmptyString,
    NonNegativeFloat,
    NonNegativeInt,
    OrNone,
    PositiveFloat,
    PositiveInt,
    Section,
)

Role = Literal["teacher", "student"]
ROLES: tuple[Role, ...] = ("teacher", "student")
CHAMPION = "champion"


class TrainSettings(Section):
    imgsz: Auto[Annotated[int, Field(ge=64, le=1280, multiple_of=32)]] = 320
    batch: Auto[Annotated[int, Field(ge=2)]] = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    processes: Auto[Annotated[int, Field(ge=1, le=64)]] = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    mosaic: Auto[Fraction] = None
    interference: Auto[Fraction] = None
    scale: Auto[Annotated[float, Field(ge=0, lt=1)]] = None
    colour: Auto[Fraction] = None
    backbone_lr: Auto[Fraction] = None
    freeze_stem: Auto[bool] = None
    weight_decay: Auto[NonNegativeFloat] = None
    hard_repeats: Annotated[int, Field(ge=1, le=100)] = 3


class ModelSettings(Section):
    """The keys that the teacher and the student share, with the teacher's defaults."""

    model: OrNone[NonEmptyString] = "mobilenetv4_conv_small.e2400_r224_in1k"
    options: dict[str, bool | int | float | str] = Field(default={})
    start: OrNone[NonEmptyString] = CHAMPION
    epochs: Auto[PositiveInt] = 8
    warm_epochs: OrNone[NonNegativeInt] = 0
    minutes: OrNone[PositiveFloat] = None
    lr: Auto[PositiveFloat] = None


class StudentSettings(ModelSettings):
    model: NonEmptyString = "spark"
    epochs: Auto[PositiveInt] = 24
    warm_epochs: OrNone[PositiveInt] = 2
    distill: Auto[Fraction] = None
    pseudo_labels: OrNone[Annotated[float, Field(ge=0.2, le=1)]] = None


@dataclass(frozen=True)
class RoleSettings:
    """All the settings of one training."""

    role: Role
    classes: list[str]
    train: TrainSettings
    model: ModelSettings  # the role's own section
    start_path: Path | None = None  # the weights that `model.start` names, if they exist


class ExportSettings(Section):
    nms_iou: Fraction = 0.5
    tolerance: PositiveFloat = 0.001
    false_alarm_budget: OrNone[Fraction] = None
