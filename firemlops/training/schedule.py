"""A training's progress, by epochs or by its time limit, and the values that follow it."""

import math
from dataclasses import dataclass

from firemlops.models.recipe import Recipe

MAX_WARMUP_FRACTION = 0.1
FINAL_PHASE_FRACTION = 0.1  # of the training, which runs without mosaics


@dataclass
class Schedule:
    recipe: Recipe
    steps_per_epoch: int
    minutes: float | None
    epoch: int = 0
    step: int = 0  # within the epoch
    seconds: float = 0.0

    @property
    def step_count(self) -> int:
        return self.epoch * self.steps_per_epoch + self.step

    @property
    def time_fraction(self) -> float:
        return self.seconds / (60 * self.minutes) if self.minutes else 0.0

    @property
    def progress(self) -> float:
        return min(max(self.epoch / self.recipe.epochs, self.time_fraction), 1.0)

    @property
    def is_finished(self) -> bool:
        return self.progress == 1

    @property
    def gamma(self) -> float:
        return self.recipe.distill * (1 - self.progress)

    @property
    def lr_factor(self) -> float:
        """A linear warm-up, and a cosine decay that may restart."""
        recipe, phase = self.recipe, self.progress
        if recipe.restart_every:
            phase = self.step_count / self.steps_per_epoch / recipe.restart_every % 1
        warmup_epochs = min(1, recipe.epochs * MAX_WARMUP_FRACTION, recipe.epochs - 1)
        warmup_factor = 1.0
        if warmup_steps := round(warmup_epochs * self.steps_per_epoch):
            by_time = self.time_fraction / MAX_WARMUP_FRACTION
            warmup_factor = min(max(self.step_count / warmup_steps, by_time), 1)
        return warmup_factor * (1 + (recipe.final_lr - 1) * (1 - math.cos(math.pi * phase)) / 2)

    @property
    def is_final_phase(self) -> bool:
        """At the start of an epoch: whether it is the last, or among the last."""
        epochs = self.recipe.epochs
        epoch_time_fraction = self.time_fraction / self.epoch if self.epoch else 0
        by_time = self.time_fraction + max(FINAL_PHASE_FRACTION, epoch_time_fraction) >= 1
        return by_time or self.epoch >= epochs - max(1, int(epochs * FINAL_PHASE_FRACTION))
