"""A detector's network: a backbone, a neck and a head."""

from copy import deepcopy
from typing import Any

from torch import Tensor, nn
from ultralytics.nn.modules import RepConv

from firemlops.models.backbone import Backbone
from firemlops.models.design import ModelSpec
from firemlops.models.heads.base import Head
from firemlops.models.lineage import Lineage


class Network(nn.Module):
    def __init__(self, spec: ModelSpec, backbone: Backbone, neck: nn.Module, head: Head) -> None:
        super().__init__()
        self.spec, self.lineage = spec, Lineage()
        self.model: Any = nn.Sequential(backbone, neck, head)  # the prefix of saved weights' keys

    @property
    def backbone(self) -> Backbone:
        return self.model[0]

    @property
    def head(self) -> Head:
        return self.model[2]

    def extract_features(self, images: Tensor) -> list[Tensor]:
        return self.backbone(images)

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.head.decode(self.model(images))

    def detect_pixels(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """As `detect`, from uint8 (batch, height, width, 3)."""
        backbone, neck, head = self.model
        return head.decode(head(neck(backbone.forward_pixels(pixels))))

    def create_fused_copy(self) -> Network:
        """Return a copy for inference, with each RepConv's branches fused into one convolution."""
        network = deepcopy(self).eval()
        for layer in list(network.modules()):
            if isinstance(layer, RepConv):
                layer.fuse_convs()
                layer.forward = layer.forward_fuse  # type: ignore[method-assign]
        return network
