"""ember, and the same neck and head at twice the width on any timm backbone."""

from torch import nn

from firemlops.models.backbone import Backbone, TimmBackbone
from firemlops.models.blocks import PyramidPool, conv
from firemlops.models.design import Design, ModelSpec, Parts
from firemlops.models.heads.anchor_free import AnchorFreeHead
from firemlops.models.necks import PathNeck
from firemlops.models.recipe import Recipe


class Ember(Design):
    """MobileNetV3-Small without its widening layer, and a slim neck."""

    recipe = Recipe(distill=0.5)
    backbone_name = "mobilenetv3_small_100.lamb_in1k"

    def build(self, spec: ModelSpec, pretrained: bool) -> Parts:
        backbone = TimmBackbone(self.backbone_name, pretrained)
        # The last layer only widens 96 channels to 576, for ImageNet's classifier.
        backbone.channels[-1] = backbone.body.blocks[-1][0].conv.in_channels
        backbone.body.blocks[-1] = nn.Identity()
        return build_anchor_free_parts(backbone, spec, width=32)


class AnyTimm(Design):
    def build(self, spec: ModelSpec, pretrained: bool) -> Parts:
        return build_anchor_free_parts(TimmBackbone(spec.name, pretrained), spec, width=64)


def build_anchor_free_parts(backbone: Backbone, spec: ModelSpec, width: int) -> Parts:
    fine, middle, coarse = backbone.channels
    neck = PathNeck(
        context=PyramidPool(coarse, 2 * width, 2 * width),
        down_16=conv(2 * width + middle, width),
        down_8=nn.Sequential(conv(width + fine, width, 1), conv(width, width)),
        shrink_8=conv(width, width, stride=2),
        up_16=conv(2 * width, 2 * width),
        shrink_16=conv(2 * width, 2 * width, stride=2),
        up_32=conv(4 * width, 4 * width),
    )
    return backbone, neck, AnchorFreeHead((width, 2 * width, 4 * width), len(spec.classes))
