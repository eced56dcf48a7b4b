"""Thumbnails of the test images on which the candidate and the champion disagree."""

from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import cv2
import numpy as np

from firemlops.core.images import read_rgb
from firemlops.data.catalog.records import Box
from firemlops.evaluation.comparison import Comparison
from firemlops.evaluation.matching import get_alarm_mask, get_missed_box_mask
from firemlops.evaluation.scoring import ModelEvaluation

_MAX_THUMBNAIL_COUNT = 8
_MAX_THUMBNAIL_SIDE = 400
_CROP_FACTOR = 8  # the crop around a missed box, as a multiple of the box's size
_Error = tuple[int, Box | None]  # an image index and the missed box; None for a false alarm


@dataclass(frozen=True)
class Thumbnail:
    name: str
    jpeg_base64: str
    crop_xywh: list[int]  # in the source image's pixels
    missed_box: Box | None
    alarms_by_role: dict[str, list[dict[str, object]]]


@dataclass(frozen=True)
class Gallery:
    title: str
    error_count: int
    thumbnails: list[Thumbnail]


def build_galleries(comparison: Comparison, root: Path) -> Iterator[Gallery]:
    candidate, champion = comparison.candidate, comparison.champion
    models, errors = {"candidate": candidate}, _find_errors(candidate)
    sections = [(errors, "Missed fires", "False alarms")]
    if champion:
        models["champion"], champion_errors = champion, _find_errors(champion)
        sections = [
            (errors - champion_errors, "Newly missed", "New false alarms"),
            (champion_errors - errors, "Fixed: fires now found", "Fixed: false alarms gone"),
        ]
    for errors, *titles in sections:
        for title, is_miss in zip(titles, (True, False), strict=True):
            selected = sorted(error for error in errors if bool(error[1]) == is_miss)
            by_group = {candidate.results[error[0]].record.group: error for error in selected}
            examples = list(by_group.values())[:_MAX_THUMBNAIL_COUNT]
            thumbnails = [_build_thumbnail(error, models, root) for error in examples]
            yield Gallery(title, len(selected), thumbnails)


def _find_errors(model: ModelEvaluation) -> set[_Error]:
    errors: set[_Error] = set()
    for index, result in enumerate(model.results):
        record, missed = result.record, get_missed_box_mask(result, model.thresholds)
        errors |= {(index, box) for box in compress(record.boxes or (), missed)}
        if record.is_negative(model.thresholds) and get_alarm_mask(result, model.thresholds).any():
            errors.add((index, None))
    return errors


def _build_thumbnail(error: _Error, models: dict[str, ModelEvaluation], root: Path) -> Thumbnail:
    index, box = error
    record = models["candidate"].results[index].record
    rgb = read_rgb(root / record.path)
    image_wh = np.array(rgb.shape[1::-1])
    crop_xy, crop_wh = np.zeros(2, int), image_wh
    if box:
        min_xy, max_xy = np.array(box[1:3]), np.array(box[3:])
        fraction = min(1, max(_CROP_FACTOR * ((max_xy - min_xy) / image_wh).max(), 0.1))
        crop_wh = np.maximum(image_wh * fraction, 1).astype(int)
        crop_xy = ((min_xy + max_xy - crop_wh) / 2).clip(0, image_wh - crop_wh).astype(int)
    x, y, width, height = crop_xywh = crop_xy.tolist() + crop_wh.tolist()
    scaled_wh = np.maximum(crop_wh * min(1, _MAX_THUMBNAIL_SIDE / crop_wh.max()), 1).astype(int)
    crop = rgb[y : y + height, x : x + width]
    scaled = cv2.resize(crop, scaled_wh.tolist(), interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(".jpg", scaled[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    alarms = {}
    for role, model in models.items():
        result = model.results[index]
        alarms[role] = result.detections[get_alarm_mask(result, model.thresholds)].to_list()
    return Thumbnail(record.name, b64encode(jpeg.data).decode(), crop_xywh, box, alarms)
