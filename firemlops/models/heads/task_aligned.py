"""Adapts Ultralytics' task-aligned loss. Only this module depends on that class's internals."""

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.rnn import pad_sequence
from ultralytics.utils import DEFAULT_CFG
from ultralytics.utils.loss import v8DetectionLoss

from firemlops.models.heads.base import Batch, RawOutput


def compute_task_aligned_loss(raw: RawOutput, batch: Batch, strides: Sequence[int]) -> Tensor:
    """Return the mean loss per image, honouring the batch's `labelled` and `confidence`."""
    # These are all the attributes that the loss reads from a model and its head.
    class_count, bins = raw["scores"].shape[1], raw["boxes"].shape[1] // 4
    head = SimpleNamespace(nc=class_count, reg_max=bins, stride=torch.tensor(strides))
    parameters = partial(iter, [raw["scores"]])  # read only for their device
    model: Any = SimpleNamespace(args=DEFAULT_CFG, model=[head], parameters=parameters)
    loss: Any = v8DetectionLoss(model)
    loss.bce = partial(_compute_score_loss, labelled=batch["labelled"])
    loss.assigner = partial(_assign_targets, loss.assigner, batch)
    return loss(raw, batch)[0].sum() / len(batch["img"])


def _compute_score_loss(scores: Tensor, targets: Tensor, labelled: Tensor) -> Tensor:
    mask = labelled[:, None] | (targets > 0)
    return binary_cross_entropy_with_logits(scores, targets, reduction="none") * mask


def _assign_targets(assigner: nn.Module, batch: Batch, *arguments: Tensor) -> tuple[Tensor, ...]:
    """Scale each cell's target score by the confidence of its assigned box."""
    labels, boxes, scores, foreground, box_indices = assigner(*arguments)
    if len(batch["confidence"]):
        counts = batch["batch_idx"].long().bincount(minlength=len(scores)).tolist()
        confidence = pad_sequence(batch["confidence"].split(counts), batch_first=True)
        scores = scores * confidence.gather(1, box_indices.long())[..., None]
    return labels, boxes, scores, foreground, box_indices
