"""mobilenetv2-ssd: the student of cam-vgg-ssd, on the same grid. See docs/detectors/ssd.md."""

from dataclasses import replace
from itertools import pairwise

from torch import nn

from firemlops.models.backbone import TimmBackbone
from firemlops.models.blocks import conv
from firemlops.models.design import Design, ModelSpec, Parts
from firemlops.models.detectors.cam_vgg_ssd import CamVggSsd, build_conv
from firemlops.models.heads.ssd import SsdHead
from firemlops.models.necks import CoarserLevels, EachLevel


class MobileNetV2Ssd(Design):
    recipe = replace(CamVggSsd.recipe, lr=0.001)
    backbone_name = "mobilenetv2_100.ra_in1k"

    def build(self, spec: ModelSpec, pretrained: bool) -> Parts:
        backbone = TimmBackbone(self.backbone_name, pretrained)
        channels = (192, 576, 1280, 512, 256, 256)
        # MobileNetV2's blocks end in narrow, linear layers, which are poor inputs for a head.
        widen = EachLevel(conv(a, b, 1) for a, b in zip(backbone.channels, channels, strict=False))
        extras = CoarserLevels(
            nn.Sequential(build_conv(a, b // 2, 1), *_build_separable(b // 2, b, 2), nn.ReLU())
            for a, b in pairwise(channels[2:])
        )
        head = SsdHead(channels, len(spec.classes), spec.imgsz, _build_separable)
        return backbone, nn.Sequential(widen, extras), head


def _build_separable(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    """It has no batch norm, because the coarsest levels have too few cells."""
    depthwise = build_conv(in_channels, in_channels, stride=stride, groups=in_channels)
    return nn.Sequential(depthwise, nn.Conv2d(in_channels, out_channels, 1))
