"""What a teacher must provide, and its output as training labels."""

from typing import Protocol, runtime_checkable

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_convert

from firemlops.models.design import ModelSpec
from firemlops.models.heads.base import Batch
from firemlops.models.lineage import Lineage
from firemlops.models.network import Network
from firemlops.training.hardware import move_to_device

MIN_SOFT_SCORE = 0.1
MAX_SOFT_BOXES = 20  # for each image
NMS_IOU = 0.5
_MAX_NMS_CANDIDATES = 1000  # NMS is quadratic, and early in training most cells pass its threshold


class Teacher(Protocol):
    """Anything that gives boxes and scores for images. Every `Network` is one."""

    @property
    def spec(self) -> ModelSpec:
        """Its name, the classes that it scores, and the input size for pseudo-labels."""

    @property
    def lineage(self) -> Lineage:
        """The images that it was trained on, which its student inherits."""

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """From RGB in 0..1 as (n, 3, height, width), to (n, boxes, xyxy) in pixels and scores as
        (n, boxes, classes). Boxes may overlap, and a row of zero scores is padding."""


@runtime_checkable
class FeatureTeacher(Teacher, Protocol):
    """A teacher that can also give feature maps."""

    def extract_features(self, images: Tensor) -> list[Tensor]:
        """An (n, channels, rows, columns) map for each level, the finest first."""


def prepare_teacher(teacher: Teacher, device: torch.device) -> Teacher:
    """A network is copied to `device` for inference. Any other teacher manages its own device."""
    if isinstance(teacher, Network):
        return move_to_device(teacher.create_fused_copy(), device)
    return teacher


def select_detections(
    xyxy: Tensor, scores: Tensor, min_score: float
) -> tuple[Tensor, Tensor, Tensor]:
    """One image's boxes, scores and class indices after NMS, with the highest score first."""
    top_scores, indices = scores.flatten().topk(min(_MAX_NMS_CANDIDATES, scores.numel()))
    indices, class_count = indices[top_scores >= min_score], scores.shape[1]
    xyxy, top_scores = xyxy[indices // class_count], top_scores[: len(indices)]
    kept = batched_nms(xyxy, top_scores, indices % class_count, NMS_IOU)
    return xyxy[kept], top_scores[kept], indices[kept] % class_count


@torch.no_grad()
def predict_soft_boxes(teacher: Teacher, images: Tensor, classes: list[str]) -> Batch:
    """The teacher's detections of `classes`, as labels whose confidence is its score."""
    xyxy, scores = (values.to(images.device, torch.float) for values in teacher.detect(images))
    xyxy = (xyxy / xyxy.new_tensor([images.shape[3], images.shape[2]] * 2)).clamp(0, 1)
    has_area = (xyxy[..., 2:] > xyxy[..., :2]).all(2, keepdim=True)
    # Classes are matched by name. One that the teacher lacks is unlabelled, not absent.
    names = [name.casefold() for name in teacher.spec.classes]
    is_known = has_area.new_tensor([name.casefold() in names for name in classes])
    columns = [names.index(name) if name in names else 0 for name in map(str.casefold, classes)]
    tables = []
    for index, candidates in enumerate(scores[..., columns] * (is_known & has_area)):
        boxes, confidence, class_ids = select_detections(xyxy[index], candidates, MIN_SOFT_SCORE)
        row_columns = [torch.full_like(confidence, index), class_ids, confidence, boxes]
        tables.append(torch.column_stack(row_columns)[:MAX_SOFT_BOXES])
    table = torch.cat(tables)
    return {
        "img": images,
        "batch_idx": table[:, 0],
        "cls": table[:, 1:2],
        "confidence": table[:, 2],
        "bboxes": box_convert(table[:, 3:], "xyxy", "cxcywh"),
        "labelled": is_known.expand(len(images), -1),
    }
