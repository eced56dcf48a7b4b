"""rep-smoke: Wei, Wu and Yu's re-parameterised CSP network. See docs/detectors/rep-smoke.md."""

from typing import Literal

from torch import nn

from firemlops.models import blocks
from firemlops.models.backbone import Stages
from firemlops.models.blocks import build_csp_block, build_rep_conv, conv
from firemlops.models.design import Design, ModelSpec, Parts
from firemlops.models.heads.anchors import AnchorHead
from firemlops.models.necks import PathNeck
from firemlops.models.recipe import Recipe


class RepSmoke(Design):
    recipe = Recipe(
        imgsz=640, epochs=300, optimizer="SGD", lr=0.01, momentum=0.937, weight_decay=5e-4, mosaic=0
    )

    block: Literal["conv", "repconv", "csp-repconv", "l-csp-repconv"] = "l-csp-repconv"

    def build(self, spec: ModelSpec, pretrained: bool) -> Parts:
        stages = [self._build_conv(3, 16, stride=2)] + [
            nn.Sequential(self._build_conv(width, width, stride=2), self._build_expansion(width))
            for width in (16, 32, 64, 128)
        ]
        neck = PathNeck(
            context=nn.Sequential(blocks.PyramidPool(256, 128, 256), conv(256, 64, 1)),
            down_16=self._build_fusion(192, 32),
            down_8=self._build_fusion(96, 32),
            shrink_8=self._build_conv(32, 32, stride=2),
            up_16=self._build_fusion(64, 64),
            shrink_16=self._build_conv(64, 64, stride=2),
            up_32=self._build_fusion(128, 128),
        )
        head = AnchorHead((32, 64, 128), len(spec.classes), spec.imgsz, anchors_a_level=1)
        return Stages(stages, levels=3), neck, head

    def _build_conv(self, in_channels: int, width: int, stride: int = 1) -> nn.Module:
        return (conv if self.block == "conv" else build_rep_conv)(in_channels, width, stride=stride)

    def _build_expansion(self, width: int) -> nn.Module:
        if self.block == "l-csp-repconv":
            branches = blocks.ConcatBranches(nn.Identity(), _build_rep_conv_pair(width))
            return nn.Sequential(branches, conv(2 * width, 2 * width, 1))
        if self.block == "csp-repconv":
            return build_csp_block(width, width, 2 * width, _build_rep_conv_pair(width))
        return conv(width, 2 * width, 1)

    def _build_fusion(self, in_channels: int, width: int) -> nn.Module:
        if self.block == "csp-repconv":
            return build_csp_block(in_channels, width, width, _build_rep_conv_pair(width))
        return self._build_conv(in_channels, width)


def _build_rep_conv_pair(width: int) -> nn.Module:
    return nn.Sequential(build_rep_conv(width, width), build_rep_conv(width, width))
