"""One training, and how it follows from the settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import torch

from firemlops.data.catalog.records import Record
from firemlops.errors import UserError
from firemlops.models import zoo
from firemlops.models.design import ModelSpec
from firemlops.models.network import Network
from firemlops.models.recipe import Recipe
from firemlops.models.transfer import has_same_architecture, transfer_weights
from firemlops.training.checkpoint import Checkpoint
from firemlops.training.progress import log_progress
from firemlops.training.settings import CHAMPION, RoleSettings
from firemlops.training.teachers import Teacher

WARM_START_LR_FACTOR = 0.25  # at the full rate, a few epochs lose more accuracy than they gain


@dataclass(frozen=True)
class TrainingData:
    root: Path  # the records' paths are relative to it
    train: Sequence[Record]
    val: Sequence[Record]
    pool: Sequence[Record] = ()

    def compute_box_sizes(self) -> torch.Tensor:
        """Train's widths and heights, as fractions of their image's longer side."""
        rows = [
            (box.x2 - box.x1, box.y2 - box.y1, max(record.width, record.height))
            for record in self.train
            for box in record.boxes or ()
        ]
        table = torch.tensor(rows, dtype=torch.float).view(-1, 3)
        return table[:, :2] / table[:, 2:]


@dataclass(frozen=True)
class Job:
    spec: ModelSpec
    recipe: Recipe
    data: TrainingData
    seed: int = 0
    device: str = "auto"
    processes: int | None = 1  # None is one for each GPU
    minutes: float | None = None
    start: Network | None = None
    parent: str | None = None  # the `start` of params.yaml, where `start` came from it
    teacher: Teacher | None = None
    checkpoint: Checkpoint | None = None
    accumulation_steps: int = 1  # forward passes for each batch, when it does not fit in memory

    def create_initial_network(self) -> Network:
        if self.start:
            return transfer_weights(self.start, self.spec.classes, self.spec.imgsz)
        network = zoo.build_network(self.spec, pretrained=True)
        network.head.fit_priors(self.data.compute_box_sizes())
        return network

    def get_batch_size(self, world_size: int) -> int:
        """Over all processes. Batch normalisation needs two images in each."""
        return max(self.recipe.batch, 2 * world_size)

    def get_micro_batch_size(self, world_size: int) -> int:
        return math.ceil(self.get_batch_size(world_size) / world_size / self.accumulation_steps)


def resolve_recipe(settings: RoleSettings) -> Recipe:
    """The detector's own, except where params.yaml gives a value."""
    section = settings.model
    assert section.model is not None
    try:
        recipe = zoo.get_design(section.model, section.options).recipe
    except UserError as error:
        raise UserError(f"params.yaml, {settings.role}: {error}") from error
    values = settings.train.model_dump(exclude_none=True) | section.model_dump(exclude_none=True)
    return replace(recipe, **{f.name: values[f.name] for f in fields(Recipe) if f.name in values})


def create_job(settings: RoleSettings, data: TrainingData, teacher: Teacher | None = None) -> Job:
    section, role, recipe = settings.model, settings.role, resolve_recipe(settings)
    assert section.model is not None
    start, parent = None, None
    if section.model.endswith(".pt"):
        start = zoo.load_ultralytics_network(data.root / section.model, recipe.imgsz)
        spec = replace(start.spec, classes=settings.classes)
    else:
        spec = zoo.create_spec(section.model, settings.classes, recipe.imgsz, section.options)
    if settings.start_path:
        previous = zoo.load_network(settings.start_path)
        if has_same_architecture(previous.spec, spec):
            start, parent = previous, section.start
            if parent == CHAMPION and section.warm_epochs is not None:
                lr = WARM_START_LR_FACTOR * recipe.lr
                recipe = replace(recipe, epochs=section.warm_epochs, lr=lr)
        elif section.start == CHAMPION:
            log_progress(
                f"The champion's {role} is {_describe_spec(previous.spec)}, so this one trains "
                "from scratch."
            )
        else:
            raise UserError(
                f"{settings.start_path} holds {_describe_spec(previous.spec)}, but the {role} in "
                f"params.yaml is {_describe_spec(spec)}"
            )
    return Job(
        spec=spec,
        recipe=recipe,
        data=data,
        seed=settings.train.seed,
        device=settings.train.device,
        processes=settings.train.processes,
        minutes=section.minutes,
        start=start,
        parent=parent,
        teacher=teacher if recipe.distill else None,
    )


def _describe_spec(spec: ModelSpec) -> str:
    options = ", ".join(f"{name}: {value}" for name, value in spec.options.items())
    return spec.name + (f" ({options})" if options else "")
