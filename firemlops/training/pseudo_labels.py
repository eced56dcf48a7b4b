"""The teacher's labels for frames of the pool."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torchvision.ops import box_convert

from firemlops.data.catalog.records import Box, Record
from firemlops.inference.letterbox import letterbox_image
from firemlops.training.hardware import convert_to_input
from firemlops.training.teachers import Teacher, predict_soft_boxes, prepare_teacher

UNCERTAIN_SCORE_FRACTION = 0.5  # a score from this fraction of `min_score` up to it is uncertain


def create_pseudo_labels(
    teacher: Teacher,
    frames: Sequence[Record],
    root: Path,
    classes: list[str],
    min_score: float,
    device: torch.device,
) -> Iterator[Record]:
    """Skips a frame with an uncertain box, since a missed fire must not train as background."""
    teacher = prepare_teacher(teacher, device)
    for frame in frames:
        image = letterbox_image(root / frame.path, teacher.spec.imgsz)
        inputs = convert_to_input(torch.from_numpy(image.pixels[None]), device)
        detections = predict_soft_boxes(teacher, inputs, classes)
        is_candidate = detections["confidence"] >= UNCERTAIN_SCORE_FRACTION * min_score
        if (detections["confidence"][is_candidate] < min_score).any():
            continue
        labels = [classes[int(index)] for index in detections["cls"][is_candidate]]
        height, width = image.pixels.shape[:2]
        xyxy = box_convert(detections["bboxes"][is_candidate], "cxcywh", "xyxy").cpu().numpy()
        columns = image.to_source_xyxy(xyxy * ([width, height] * 2)).T.tolist()
        # A box that lies in the padding is clipped to no area.
        if boxes := tuple(b for b in map(Box, labels, *columns, strict=True) if b.has_area):
            # A class that the teacher did not detect may still be present, so it stays unlabelled.
            only = tuple(sorted({box.label for box in boxes}))
            yield frame.model_copy(update={"boxes": boxes, "only": only})
