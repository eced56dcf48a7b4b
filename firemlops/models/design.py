"""The base class of a detector, and the specification of one network."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import nn

from firemlops.core.settings import Section
from firemlops.models.backbone import Backbone
from firemlops.models.heads.base import Head
from firemlops.models.recipe import Recipe

Parts = tuple[Backbone, nn.Module, Head]


@dataclass(frozen=True)
class ModelSpec:
    """The values that rebuild a network. They are saved with its weights."""

    name: str  # a key of `DETECTORS`, an Ultralytics model or a timm backbone
    classes: list[str]
    imgsz: int
    options: dict[str, Any] = field(default_factory=dict)
    layout: dict[str, Any] | None = None  # an Ultralytics model's YAML definition


class Design(Section):
    """A detector's architecture. A subclass's fields are its `options` in params.yaml."""

    recipe: ClassVar[Recipe] = Recipe()
    backbone_name: ClassVar[str | None] = None  # its pretrained timm weights

    def build(self, spec: ModelSpec, pretrained: bool) -> Parts:
        """Return the backbone, neck and head. If `pretrained`, load `backbone_name`'s weights."""
        raise NotImplementedError
