"""The training loss: against the labels, blended with the loss against a teacher."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from firemlops.models.heads.base import Batch, RawOutput
from firemlops.models.network import Network
from firemlops.training.hardware import create_autocast
from firemlops.training.teachers import Teacher, predict_soft_boxes


class Criterion:
    """`gamma * soft + (1 - gamma) * hard`. The schedule lowers gamma as training goes on."""

    def __init__(self, student: Network, teacher: Teacher | None) -> None:
        self.head, self.classes, self.teacher = student.head, student.spec.classes, teacher
        # Matching raw outputs cell by cell needs a live network with the student's output layout.
        self.shares_grid = (
            isinstance(teacher, Network)
            and teacher.head.grid == student.head.grid
            and teacher.spec.classes == self.classes
        )

    def __call__(self, output: RawOutput, batch: Batch, gamma: float) -> Tensor:
        """Call it outside autocast, as the losses need full precision."""
        hard_loss = self.head.compute_loss(output, batch)
        if self.teacher is None:
            return hard_loss
        compute_soft_loss = self._run_teacher(self.teacher, batch["img"])
        return gamma * compute_soft_loss(output) + (1 - gamma) * hard_loss

    @torch.no_grad()
    def _run_teacher(self, teacher: Teacher, images: Tensor) -> Callable[[RawOutput], Tensor]:
        with create_autocast(images.device):
            if isinstance(teacher, Network) and self.shares_grid:
                return partial(self.head.compute_distillation_loss, teacher=teacher.model(images))
            soft_boxes = predict_soft_boxes(teacher, images, self.classes)
            return partial(self.head.compute_loss, batch=soft_boxes)
