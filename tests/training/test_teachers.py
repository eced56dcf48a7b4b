"""Teachers that are not networks, pseudo-labels, and validation, on images of white squares."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from helpers import CLASSES, build_record, build_untrained_network

from firemlops.core.files import write_atomically
from firemlops.models.design import ModelSpec
from firemlops.models.lineage import Lineage
from firemlops.training.image_cache import ImageCache
from firemlops.training.job import TrainingData
from firemlops.training.pseudo_labels import create_pseudo_labels
from firemlops.training.roles import train_role
from firemlops.training.settings import RoleSettings, StudentSettings, TrainSettings
from firemlops.training.teachers import FeatureTeacher, predict_soft_boxes
from firemlops.training.validation import compute_validation_ap


class BrightRegionTeacher:
    """No network: the box around each image's bright pixels, with fixed `scores`."""

    lineage = Lineage(["an image that the teacher saw"])

    def __init__(self, **scores):
        self.spec, self.scores = ModelSpec("threshold", list(scores), 64), list(scores.values())

    def detect(self, images):
        xyxy, scores = torch.zeros(len(images), 1, 4), torch.zeros(len(images), 1, len(self.scores))
        for index, image in enumerate(images):
            if len(yx := torch.nonzero(image[0] > 0.8)):
                xyxy[index] = torch.cat([yx.amin(0).flip(0), yx.amax(0).flip(0) + 1])
                scores[index] = torch.tensor(self.scores)
        return xyxy, scores


def write_square(root, name, xyxy, size_wh=(256, 160), **fields):
    pixels = np.zeros((*size_wh[::-1], 3), np.uint8)
    pixels[xyxy[1] : xyxy[3], xyxy[0] : xyxy[2]] = 255
    record = build_record(f"{name}.png", [("fire", *xyxy)])
    write_atomically(root / record.path, cv2.imencode(".png", pixels)[1].tobytes())
    return record.model_copy(update={"width": size_wh[0], "height": size_wh[1], **fields})


@pytest.mark.slow
@pytest.mark.parametrize("method", ["distill", "pseudo_labels"])
def test_a_teacher_that_is_no_network_teaches_through_boxes_alone(method, tmp_path):
    corners = np.random.default_rng(0).integers(0, (170, 70), (24, 2)).tolist()
    records = [
        write_square(tmp_path, i, (x, y, x + 80, y + 80)) for i, (x, y) in enumerate(corners)
    ]
    # No training image has a label, so only the teacher says where a fire is.
    unlabelled = [r.model_copy(update={"boxes": (), "only": ("smoke",)}) for r in records[:16]]
    data = TrainingData(tmp_path, unlabelled, records[16:])
    if method == "pseudo_labels":
        data = replace(data, train=unlabelled[:1], pool=unlabelled[1:])
    section = StudentSettings(**{"epochs": 12, "distill": 0} | {method: 0.8})
    train_settings = TrainSettings(imgsz=64, device="cpu", batch=4, mosaic=0, colour=0, scale=0.2)
    teacher = BrightRegionTeacher(fire=0.9)
    student, history = train_role(
        RoleSettings("student", CLASSES, train_settings, section), data, teacher
    )
    assert max(epoch.val_ap50 for epoch in history) > 0.8
    assert student.lineage.teacher == "threshold"
    assert set(teacher.lineage.images) < set(student.lineage.images)


def test_features_are_optional():
    assert not isinstance(BrightRegionTeacher(fire=1), FeatureTeacher)
    assert isinstance(build_untrained_network("spark"), FeatureTeacher)


def test_a_teachers_classes_are_matched_by_name_and_the_rest_stay_unlabelled():
    images = torch.zeros(2, 3, 32, 64)
    images[1, :, 8:24, 16:32] = 1
    batch = predict_soft_boxes(BrightRegionTeacher(person=0.9, Smoke=0.5), images, CLASSES)
    rows = torch.column_stack([batch[key] for key in ("batch_idx", "cls", "confidence", "bboxes")])
    assert rows.tolist() == [[1, 1, 0.5, 0.375, 0.5, 0.25, 0.5]]
    assert batch["labelled"].tolist() == [[False, True]] * 2


@pytest.mark.parametrize(
    ("fire", "smoke", "count"), [(0.9, 0.2, 1), (0.9, 0.4, 0), (0.5, 0, 0), (0.05, 0, 0)]
)
def test_only_a_frame_without_uncertain_boxes_is_pseudo_labelled(fire, smoke, count, tmp_path):
    frame = write_square(tmp_path, "frame", (96, 40, 176, 120), boxes=None)
    teacher, device = BrightRegionTeacher(fire=fire, smoke=smoke), torch.device("cpu")
    frames = create_pseudo_labels(teacher, [frame], tmp_path, CLASSES, 0.6, device)
    assert [(f.only, f.boxes) for f in frames] == [
        (("fire",), (("fire", 96, 40, 176, 120),))
    ] * count


@pytest.mark.parametrize(("only", "expected_ap50"), [(("smoke",), 1), (None, 0.75)])
def test_validation_ignores_a_class_that_an_image_is_not_labelled_for(
    only, expected_ap50, tmp_path
):
    class BrightRegionNetwork(BrightRegionTeacher):
        def parameters(self):
            yield torch.zeros(1)

    sizes = [(256, 160), (160, 256), (256, 160)]
    records = [write_square(tmp_path, i, (32, 40, 112, 120), size) for i, size in enumerate(sizes)]
    records.insert(0, write_square(tmp_path, "unboxed", (0, 0, 80, 80), boxes=(), only=only))
    images = ImageCache(records, tmp_path, 64, 10**6)
    scores = compute_validation_ap(BrightRegionNetwork(fire=0.9, smoke=0), records, images, 2)
    assert scores == pytest.approx((expected_ap50, expected_ap50))
