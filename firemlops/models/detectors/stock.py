"""Ultralytics' own detectors, by name or from a user's .pt file."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.tasks import DetectionModel, torch_safe_load, yaml_model_load

from firemlops.errors import UserError
from firemlops.models.backbone import Backbone
from firemlops.models.design import Design, ModelSpec, Parts
from firemlops.models.heads.anchor_free import DistanceHead
from firemlops.models.heads.base import RawOutput
from firemlops.models.recipe import Recipe


def load_layout(name: str, num_classes: int) -> dict[str, Any]:
    try:
        layout: dict[str, Any] = yaml_model_load(f"{name}.yaml")
    except FileNotFoundError:
        raise UserError(f"Ultralytics has no model named '{name}'") from None
    if "scales" in layout and layout["scale"] not in layout["scales"]:
        names = (re.sub(r"(\d+)[a-z]?", rf"\g<1>{s}", name, count=1) for s in layout["scales"])
        raise UserError(f"'{name}' needs one of its sizes: {', '.join(names)}")
    return layout | {"nc": num_classes}


def read_checkpoint(path: Path) -> Any:
    """Return an Ultralytics file's model. Only torch's and Ultralytics' classes are unpickled."""
    if not path.is_file():  # Ultralytics would try to download it
        raise UserError(f"{path}: no such file")
    try:
        saved, _ = torch_safe_load(str(path), safe_only=True)
        model = saved.get("ema") or saved.get("model")
    except Exception as error:  # a damaged pickle can raise anything
        raise UserError(f"{path}: not a model that Ultralytics saved") from error
    if not isinstance(model, DetectionModel):
        raise UserError(f"{path}: holds no Ultralytics detector. firemlops weights go in `start`")
    return model.float()


class Stock(Design):
    recipe = Recipe(imgsz=640, lr=0.002)

    def build(self, spec: ModelSpec, pretrained: bool) -> Parts:
        assert spec.layout is not None
        error = UserError(f"{spec.name}: only box detectors with strides up to 32 can be trained")
        if spec.layout["head"][-1][2] not in ("Detect", "v10Detect"):
            raise error
        model: Any = DetectionModel(dict(spec.layout), verbose=False)
        if model.stride.max() > 32:
            raise error
        return split_into_parts(model, spec)


def split_into_parts(model: Any, spec: ModelSpec) -> Parts:
    body = _Body(model, is_pretrained=spec.name.endswith(".pt"))
    return body, nn.Identity(), _Head(model.model[-1], len(spec.classes))


class _Body(Backbone):
    """Every layer but the last. A layer's `f` indexes its inputs; -1 is the previous layer."""

    def __init__(self, model: Any, is_pretrained: bool) -> None:
        super().__init__()
        self.layers, self.levels = model.model[:-1], model.model[-1].f
        self.is_pretrained = is_pretrained

    def get_pretrained_parameters(self) -> list[nn.Parameter]:
        return list(self.parameters()) if self.is_pretrained else []

    def forward(self, images: Tensor) -> list[Tensor]:
        outputs: list[Tensor] = []
        for layer in self.layers:
            sources = outputs or [images]
            is_list = isinstance(layer.f, list)
            outputs.append(layer([sources[i] for i in layer.f] if is_list else sources[layer.f]))
        return [outputs[level] for level in self.levels]


class _Head(DistanceHead):
    """Only the one-to-many branch, since `Detector` does NMS."""

    def __init__(self, detect: Any, num_classes: int) -> None:
        super().__init__(detect.stride.int().tolist(), num_classes, detect.reg_max)
        self.boxes: Any = detect.cv2
        self.scores: Any = detect.cv3
        for branch in self.scores if num_classes != detect.nc else ():
            branch[-1] = nn.Conv2d(branch[-1].in_channels, num_classes, 1)
            nn.init.constant_(branch[-1].bias, -6.0)

    def forward(self, features: Sequence[Tensor]) -> RawOutput:
        boxes, scores = (
            torch.cat([layer(x).flatten(2) for layer, x in zip(layers, features, strict=True)], 2)
            for layers in (self.boxes, self.scores)
        )
        return {"boxes": boxes.float(), "scores": scores.float(), "feats": list(features)}

    def get_class_layers(self) -> list[tuple[nn.Conv2d, Tensor]]:
        return [(branch[-1], torch.arange(self.num_classes)[None]) for branch in self.scores]
