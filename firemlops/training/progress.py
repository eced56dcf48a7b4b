"""A progress bar on a terminal, and a line after each epoch everywhere."""

import sys
from dataclasses import dataclass
from typing import Self

from tqdm import tqdm

from firemlops.core.progress import report_progress
from firemlops.training.schedule import Schedule


@dataclass(frozen=True)
class EpochResult:
    """One row of a training's curve."""

    epoch: int
    steps: int  # since the start
    loss: float
    val_ap50: float
    val_ap: float


def log_progress(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


class TrainingProgress:
    def __init__(self, title: str, schedule: Schedule, enabled: bool) -> None:
        self.title, self.schedule, self.enabled = title, schedule, enabled
        self.total_steps = schedule.recipe.epochs * schedule.steps_per_epoch
        # `disable=None` hides the bar in a log file.
        self.bar = tqdm(
            desc=title,
            initial=schedule.step_count,
            total=self.total_steps,
            leave=False,
            disable=None if enabled else True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.bar.close()

    def report_step(self) -> None:
        self.bar.update()
        if self.enabled:
            report_progress(fraction=self.schedule.step_count / self.total_steps)

    def report_epoch(self, result: EpochResult) -> None:
        epoch = f"epoch {result.epoch}/{self.schedule.recipe.epochs}"
        report_progress(detail=f"{epoch}, val AP50 {result.val_ap50:.3f}")
        log_progress(
            f"{self.title}  {epoch}  loss {result.loss:.2f}  "
            f"val AP50 {result.val_ap50:.3f}  {self.schedule.seconds:.0f} s"
        )
