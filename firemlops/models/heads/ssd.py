"""SSD's head: six levels of priors, a softmax with a background class, and hard negatives."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import kl_div, pad, smooth_l1_loss
from torchvision.ops import box_iou

from firemlops.models.heads import base
from firemlops.models.heads.base import Batch, RawOutput, convert_to_xyxy, denormalise_boxes
from firemlops.models.heads.priors import PriorHead

STRIDES = (8, 16, 32, 64, 128, 256)
SCALES = (0.1, 0.2, 0.37, 0.54, 0.71, 0.88, 1.05)
ASPECTS = ((2,), (2, 3), (2, 3), (2, 3), (2,), (2,))
CENTRE_UNIT, SIZE_UNIT = 0.1, 0.2  # SSD's "variances"
MATCH_IOU = 0.5
NEGATIVES_PER_MATCH = 3


class SsdHead(PriorHead):
    def __init__(
        self,
        channels: Sequence[int],
        num_classes: int,
        imgsz: int,
        build_layer: Callable[[int, int], nn.Sequential],
    ) -> None:
        sizes = []
        for (scale, next_scale), aspects in zip(pairwise(SCALES), ASPECTS, strict=True):
            squares = [(side, side) for side in (scale, (scale * next_scale) ** 0.5)]
            wide = [(scale * aspect**0.5, scale / aspect**0.5) for aspect in aspects]
            sizes.append(torch.tensor([*squares, *wide, *(size[::-1] for size in wide)]))
        super().__init__(channels, STRIDES, sizes, num_classes, imgsz, build_layer)
        for level in self.levels:
            nn.init.normal_(level[-1].weight, std=0.003)
        self.initialise_first_score_bias(4.0)

    def decode(self, raw: RawOutput) -> tuple[Tensor, Tensor]:
        centres, sizes, _ = self.compute_priors(raw)
        values = raw["boxes"].transpose(1, 2)
        scaling = (values[..., 2:] * SIZE_UNIT).clamp(max=3).exp()
        xyxy = convert_to_xyxy(centres + values[..., :2] * CENTRE_UNIT * sizes, sizes * scaling)
        return xyxy, raw["scores"].transpose(1, 2).softmax(2)[..., 1:]

    def compute_loss(self, raw: RawOutput, batch: Batch) -> Tensor:
        centres, sizes, _ = self.compute_priors(raw)
        true_centres, true_sizes = denormalise_boxes(batch)
        true_xyxy = convert_to_xyxy(true_centres, true_sizes)
        overlaps = box_iou(true_xyxy, convert_to_xyxy(centres, sizes))
        box_by_prior = _match_priors(overlaps, batch["batch_idx"], len(batch["img"]))
        image, cell = torch.where(box_by_prior >= 0)
        box = box_by_prior[image, cell]
        confidence = batch["confidence"][box]

        shift = (true_centres[box] - centres[cell]) / sizes[cell] / CENTRE_UNIT
        scaling = (true_sizes[box].clamp(min=1) / sizes[cell]).log() / SIZE_UNIT
        targets = torch.cat([shift, scaling], 1)
        box_loss = smooth_l1_loss(raw["boxes"][image, :, cell], targets, reduction="none").sum(1)

        log_probabilities = raw["scores"].log_softmax(1)
        # An unlabelled class may be present, so its probability is added to the background's.
        labelled = pad(batch["labelled"], (1, 0))[..., None]
        background_loss = -log_probabilities.masked_fill(labelled, -torch.inf).logsumexp(1)
        class_loss = -log_probabilities[image, 1 + batch["cls"].long()[box, 0], cell]
        matched = confidence * (box_loss + class_loss)
        matched = matched + (1 - confidence) * background_loss[image, cell]
        # Mine over the whole batch, because per-image mining would skip images without boxes.
        count, negatives = max(len(box), len(box_by_prior)), background_loss[box_by_prior < 0]
        hardest = negatives.topk(min(NEGATIVES_PER_MATCH * count, len(negatives))).values
        return (matched.sum() + hardest.sum()) / count

    def compute_distillation_loss(self, raw: RawOutput, teacher: RawOutput) -> Tensor:
        log_student, log_teacher = raw["scores"].log_softmax(1), teacher["scores"].log_softmax(1)
        confidence = 1 - log_teacher[:, 0].exp()
        confidence = confidence * (confidence > base.MIN_TEACHER_CONFIDENCE)
        boxes = (base.compute_squared_distance(raw, teacher) * confidence).sum()
        scores = kl_div(log_student, log_teacher, reduction="sum", log_target=True)
        return (scores + boxes) / confidence.sum().clamp(min=len(confidence))


def _match_priors(overlaps: Tensor, images: Tensor, batch_size: int) -> Tensor:
    """Return the box index of each image and prior, or -1. Each box gets at least one prior."""
    box_by_prior = torch.full((batch_size, overlaps.shape[1]), -1, device=overlaps.device)
    for image in images.long().unique():
        (boxes,) = torch.where(images == image)
        max_iou, box_indices = overlaps[boxes].max(0)
        box_by_prior[image] = torch.where(max_iou >= MATCH_IOU, boxes[box_indices], -1)
        box_by_prior[image, overlaps[boxes].argmax(1)] = boxes
    return box_by_prior
