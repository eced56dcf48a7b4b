"""The interface of a head, and the functions that several heads use."""

from collections.abc import Hashable, Sequence
from typing import Any, TypedDict

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

# Ultralytics' batch: `img`, and for each box its image (`batch_idx`), `cls` and `bboxes` (centre
# and size, normalised). firemlops adds `labelled` (images, classes) and each box's `confidence`.
Batch = dict[str, Any]
MIN_TEACHER_CONFIDENCE = 0.05  # below it a cell is background, and its box is not a target


class RawOutput(TypedDict):
    """The keys are those that Ultralytics' task-aligned loss reads."""

    boxes: Tensor  # (batch, values, cells)
    scores: Tensor  # (batch, values, cells) logits
    feats: list[Tensor]  # a map for each stride


class Head(nn.Module):
    strides: tuple[int, ...]

    @property
    def grid(self) -> Hashable:
        """Equal for two heads whose raw outputs correspond cell by cell."""
        raise NotImplementedError

    def decode(self, raw: RawOutput) -> tuple[Tensor, Tensor]:
        """Return boxes (batch, cells, xyxy) in input pixels and scores (batch, cells, classes)."""
        raise NotImplementedError

    def compute_loss(self, raw: RawOutput, batch: Batch) -> Tensor:
        """Return the loss per image. An unlabelled class must not count as absent."""
        raise NotImplementedError

    def compute_distillation_loss(self, raw: RawOutput, teacher: RawOutput) -> Tensor:
        """Return the loss against a teacher with an equal `grid`; 0 for equal outputs."""
        raise NotImplementedError

    def get_class_layers(self) -> list[tuple[nn.Conv2d, Tensor]]:
        """Return each class-scoring layer, with its class channels as (priors, classes)."""
        raise NotImplementedError

    def fit_priors(self, box_sizes: Tensor) -> None:
        """`box_sizes` holds train's widths and heights, as fractions of the longer image side."""


def compute_cell_centres(level: Tensor) -> Tensor:
    """Return (cells, xy) in units of cells, in row-major order."""
    rows, columns = (torch.arange(size, device=level.device) + 0.5 for size in level.shape[2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).reshape(-1, 2)


def convert_to_xyxy(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


def denormalise_boxes(batch: Batch) -> Sequence[Tensor]:
    """Return the centres and the sizes of the batch's boxes, in pixels."""
    height, width = batch["img"].shape[2:]
    return (batch["bboxes"] * batch["bboxes"].new_tensor([width, height] * 2)).split(2, 1)


def compute_binary_divergence(logits: Tensor, teacher: Tensor) -> Tensor:
    """Return the KL divergence: the cross-entropy with `teacher`, minus `teacher`'s entropy."""
    cross_entropy, entropy = (
        binary_cross_entropy_with_logits(values, teacher.sigmoid(), reduction="none")
        for values in (logits, teacher)
    )
    return cross_entropy - entropy


def compute_squared_distance(raw: RawOutput, teacher: RawOutput) -> Tensor:
    return (raw["boxes"] - teacher["boxes"]).square().sum(1)
