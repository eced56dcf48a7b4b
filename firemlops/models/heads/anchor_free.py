"""Anchor-free heads: each cell predicts class scores and its distances to a box's four sides."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import kl_div

from firemlops.models.heads import base
from firemlops.models.heads.base import Batch, Head, RawOutput, compute_cell_centres
from firemlops.models.heads.task_aligned import compute_task_aligned_loss

SOFT_BOX_GAIN = 4.0  # makes the teacher's box loss about as large as the labels'


class DistanceHead(Head):
    """A distance, in cells, is a distribution over `bins`, or a scalar if `bins` is 1."""

    def __init__(self, strides: Sequence[int], num_classes: int, bins: int) -> None:
        super().__init__()
        self.strides, self.num_classes, self.bins = tuple(strides), num_classes, bins

    @property
    def grid(self) -> Hashable:
        return "distances", self.strides, self.bins

    def decode(self, raw: RawOutput) -> tuple[Tensor, Tensor]:
        levels = [compute_cell_centres(level) for level in raw["feats"]]
        strides = [torch.full_like(c[:, :1], s) for c, s in zip(levels, self.strides, strict=True)]
        distances = self._compute_means(raw["boxes"]) if self.bins > 1 else raw["boxes"]
        centres = torch.cat(levels).T
        xyxy = torch.cat([centres - distances[:, :2], centres + distances[:, 2:]], 1)
        boxes = xyxy * torch.cat(strides).T
        return boxes.transpose(1, 2), raw["scores"].transpose(1, 2).sigmoid()

    def _compute_means(self, logits: Tensor) -> Tensor:
        """Runtimes compute one matrix product much faster than many softmaxes of 16 values."""
        sides = logits.unflatten(1, (4, self.bins))
        weights = (sides - sides.amax(2, keepdim=True)).exp()
        moments = torch.stack([torch.arange(float(self.bins)), torch.ones(self.bins)])
        with torch.autocast(logits.device.type, enabled=False):
            weighted, total = (moments.to(weights) @ weights).unbind(2)
        return weighted / total

    def compute_loss(self, raw: RawOutput, batch: Batch) -> Tensor:
        return compute_task_aligned_loss(raw, batch, self.strides)

    def compute_distillation_loss(self, raw: RawOutput, teacher: RawOutput) -> Tensor:
        confidence = teacher["scores"].sigmoid().amax(1)
        mask = confidence > base.MIN_TEACHER_CONFIDENCE
        if self.bins > 1:
            log_student, log_teacher = (
                output["boxes"].transpose(1, 2)[mask].view(-1, 4, self.bins).log_softmax(2)
                for output in (raw, teacher)
            )
            divergence = kl_div(log_student, log_teacher, reduction="none", log_target=True)
            box_loss = divergence.sum(2).mean(1)
        else:
            box_loss = base.compute_squared_distance(raw, teacher)[mask].add(1).log() / 4
        score_loss = base.compute_binary_divergence(raw["scores"], teacher["scores"]).sum()
        total = score_loss + SOFT_BOX_GAIN * (box_loss * confidence[mask]).sum()
        return total / confidence[mask].sum().clamp(min=len(confidence))


class AnchorFreeHead(DistanceHead):
    """One 1x1 convolution on each of strides 8, 16 and 32."""

    def __init__(self, channels: Sequence[int], num_classes: int) -> None:
        super().__init__((8, 16, 32), num_classes, bins=16)
        self.box_values = 4 * self.bins
        levels = [nn.Conv2d(width, self.box_values + num_classes, 1) for width in channels]
        for level in levels:
            assert level.bias is not None
            # Bias towards small boxes and low scores, which saves the first training steps.
            level.bias.data[: self.box_values] = -0.3 * torch.arange(self.bins).repeat(4)
            level.bias.data[self.box_values :] = -6.0
        self.levels: Any = nn.ModuleList(levels)

    def forward(self, features: Sequence[Tensor]) -> RawOutput:
        maps = [level(x).float() for level, x in zip(self.levels, features, strict=True)]
        cells = torch.cat([x.flatten(2) for x in maps], 2)
        boxes, scores = cells[:, : self.box_values], cells[:, self.box_values :]
        return {"boxes": boxes, "scores": scores, "feats": maps}

    def get_class_layers(self) -> list[tuple[nn.Conv2d, Tensor]]:
        rows = self.box_values + torch.arange(self.num_classes)
        return [(level, rows[None]) for level in self.levels]
