"""YOLO's anchor head, with anchors by k-means and the IoU and objectness loss."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot
from ultralytics.utils.metrics import bbox_iou

from firemlops.models.heads import base
from firemlops.models.heads.base import Batch, RawOutput, convert_to_xyxy, denormalise_boxes
from firemlops.models.heads.priors import PriorHead

BOX_GAIN = CLASS_GAIN = 0.05  # objectness has a gain of 1
MAX_SIZE_RATIO = 4  # decoding scales an anchor by at most this factor


def compute_kmeans_anchors(sizes: Tensor, count: int) -> Tensor:
    """Cluster the widths and heights in `sizes` by IoU, and return the centroids by area."""
    sizes = sizes[sizes.prod(1).argsort(stable=True)]
    anchors = sizes[((torch.arange(count) + 0.5) * len(sizes) / count).long()]
    for _ in range(100):
        overlap = torch.minimum(sizes[:, None], anchors).prod(2)
        nearest = (overlap / (sizes.prod(1)[:, None] + anchors.prod(1) - overlap)).argmax(1)
        clusters = nearest[:, None].expand_as(sizes)
        centroids = anchors.scatter_reduce(0, clusters, sizes, "mean", include_self=False)
        if centroids.equal(anchors):
            break
        anchors = centroids
    return anchors[anchors.prod(1).argsort(stable=True)]


class AnchorHead(PriorHead):
    def __init__(
        self, channels: Sequence[int], num_classes: int, imgsz: int, anchors_a_level: int
    ) -> None:
        strides = (4, 8, 16, 32)[-len(channels) :]
        # Placeholders, until `fit_priors` replaces them.
        sizes = [torch.full((anchors_a_level, 2), stride / 64) for stride in strides]
        super().__init__(channels, strides, sizes, num_classes, imgsz, _build_pointwise_conv)
        self.initialise_first_score_bias(-5.0)

    def fit_priors(self, box_sizes: Tensor) -> None:
        self.sizes.copy_(compute_kmeans_anchors(box_sizes, len(self.sizes)))

    def decode(self, raw: RawOutput) -> tuple[Tensor, Tensor]:
        scores = raw["scores"].transpose(1, 2).sigmoid()
        xyxy = _decode_boxes(raw["boxes"].transpose(1, 2), *self.compute_priors(raw))
        return xyxy, scores[..., :1] * scores[..., 1:]

    def compute_loss(self, raw: RawOutput, batch: Batch) -> Tensor:
        centres, sizes, strides = self.compute_priors(raw)
        true_centres, true_sizes = denormalise_boxes(batch)
        box, cell = _assign_priors(true_centres, true_sizes, centres, sizes, strides)
        image, confidence = batch["batch_idx"].long()[box], batch["confidence"][box]
        scores = raw["scores"].transpose(1, 2)

        offsets = raw["boxes"][image, :, cell]
        xyxy = _decode_boxes(offsets, centres[cell], sizes[cell], strides[cell])
        iou = bbox_iou(xyxy, convert_to_xyxy(true_centres, true_sizes)[box], xywh=False)[:, 0]
        classes = one_hot(batch["cls"].long()[box, 0], scores.shape[2] - 1).float()
        bce = binary_cross_entropy_with_logits(scores[image, cell, 1:], classes, reduction="none")
        per_match = (BOX_GAIN * (1 - iou) + CLASS_GAIN * bce.mean(1)) * confidence

        target = scores.new_zeros(scores.shape[:2])
        flat_index = image * target.shape[1] + cell
        target.view(-1).scatter_reduce_(0, flat_index, iou.detach() * confidence, "amax")
        objectness = _compute_objectness_loss(scores, target, batch["labelled"])
        return self._sum_losses(raw, per_match.sum() / confidence.sum().clamp(min=1), objectness)

    def compute_distillation_loss(self, raw: RawOutput, teacher: RawOutput) -> Tensor:
        divergence = base.compute_binary_divergence(raw["scores"], teacher["scores"])
        confidence = teacher["scores"][:, 0].sigmoid()
        confidence = confidence * (confidence > base.MIN_TEACHER_CONFIDENCE)
        box_loss = base.compute_squared_distance(raw, teacher)
        per_cell = BOX_GAIN * box_loss + CLASS_GAIN * divergence[:, 1:].mean(1)
        match_loss = (per_cell * confidence).sum() / confidence.sum().clamp(min=1)
        return self._sum_losses(raw, match_loss, divergence[:, 0])

    def _sum_losses(self, raw: RawOutput, match_loss: Tensor, objectness: Tensor) -> Tensor:
        """Each level adds its own mean, so that the many fine cells do not dominate."""
        cells = [f[0, 0].numel() * n for f, n in zip(raw["feats"], self.counts, strict=True)]
        return len(cells) * match_loss + sum(level.mean() for level in objectness.split(cells, 1))


def _build_pointwise_conv(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 1))


def _decode_boxes(values: Tensor, centres: Tensor, sizes: Tensor, strides: Tensor) -> Tensor:
    doubled = 2 * values.sigmoid()
    shift, scale = doubled[..., :2] - 1, doubled[..., 2:] ** 2
    return convert_to_xyxy(centres + shift * strides, scale * sizes)


def _assign_priors(
    true_centres: Tensor, true_sizes: Tensor, centres: Tensor, sizes: Tensor, strides: Tensor
) -> Sequence[Tensor]:
    """Pair each box with the priors of similar size in its cell and the two nearest cells."""
    offsets = (true_centres[:, None] - centres).abs_().div_(strides)
    box, cell = torch.where((offsets.amax(2) < 1) & (offsets.amin(2) <= 0.5))
    ratio = true_sizes[box] / sizes[cell]
    error = torch.maximum(ratio, 1 / ratio).amax(1)
    # A box that no anchor fits, such as a tiny flame, is still assigned its closest.
    best = error.new_full((len(true_sizes),), torch.inf).scatter_reduce(0, box, error, "amin")
    mask = (error < MAX_SIZE_RATIO) | (error == best[box])
    return box[mask], cell[mask]


def _compute_objectness_loss(scores: Tensor, target: Tensor, labelled: Tensor) -> Tensor:
    """In a partly labelled image, an empty cell is a negative only for the labelled classes."""
    loss = binary_cross_entropy_with_logits(scores[..., 0], target, reduction="none")
    if labelled.all():
        return loss
    score = scores[..., 0].sigmoid() * (scores[..., 1:].sigmoid() * labelled[:, None]).amax(2)
    unknown = ~labelled.all(1, keepdim=True) & (target == 0)
    return torch.where(unknown, -torch.log1p(-score * (1 - 1e-6)), loss)
