"""v5-cbam: Wang, Kong and Xu's YOLOv5 for small flames. See docs/detectors/v5-cbam.md."""

from functools import partial
from typing import Literal

from torch import nn

from firemlops.models import blocks
from firemlops.models.attention import ATTENTION, Encoder
from firemlops.models.backbone import Stages
from firemlops.models.design import Design, ModelSpec, Parts
from firemlops.models.heads.anchors import AnchorHead
from firemlops.models.necks import EachLevel, PathNeck
from firemlops.models.recipe import Recipe

conv = partial(blocks.conv, activation=nn.SiLU)
build_csp_block = partial(blocks.build_csp_block, activation=nn.SiLU)
# The channels at stride 8, and the bottlenecks in the shallowest block.
SIZES = {"n": (64, 1), "s": (128, 1), "m": (192, 2), "l": (256, 3), "x": (320, 4)}


class V5Cbam(Design):
    recipe = Recipe(
        imgsz=640, epochs=300, optimizer="SGD", lr=0.01, momentum=0.937, weight_decay=5e-4, mosaic=1
    )

    size: Literal["n", "s", "m", "l", "x"] = "s"
    cbam: bool = True
    encoder: bool = True

    def build(self, spec: ModelSpec, pretrained: bool) -> Parts:
        fine, depth = SIZES[self.size]
        middle, coarse = 2 * fine, 4 * fine
        build_attention = ATTENTION["cbam" if self.cbam else "none"]

        def build_stage(width: int, block: nn.Module) -> nn.Module:
            return nn.Sequential(conv(width // 2, width, stride=2), block, build_attention(width))

        last: nn.Module
        if self.encoder:
            last = build_csp_block(coarse, middle, coarse, *map(Encoder, [middle] * depth))
        else:
            last = _build_c3(coarse, coarse, depth)
        stages = [
            conv(3, fine // 4, 6, 2),
            build_stage(fine // 2, _build_c3(fine // 2, fine // 2, depth)),
            build_stage(fine, _build_c3(fine, fine, 2 * depth)),
            build_stage(middle, _build_c3(middle, middle, 3 * depth)),
            build_stage(coarse, last),
        ]
        build_fusion = partial(_build_c3, depth=depth, container=nn.Sequential)
        pool = blocks.PyramidPool(coarse, middle, coarse, activation=nn.SiLU)
        paths = PathNeck(
            context=nn.Sequential(pool, conv(coarse, middle, 1)),
            down_16=nn.Sequential(build_fusion(coarse, middle), conv(middle, fine, 1)),
            down_8=build_fusion(middle, fine),
            shrink_8=conv(fine, fine, stride=2),
            up_16=build_fusion(middle, middle),
            shrink_16=conv(middle, middle, stride=2),
            up_32=build_fusion(coarse, coarse),
        )
        channels = (fine, middle, coarse)
        neck = nn.Sequential(paths, EachLevel(map(build_attention, channels)))
        head = AnchorHead(channels, len(spec.classes), spec.imgsz, anchors_a_level=3)
        return Stages(stages, levels=3), neck, head


def _build_c3(
    in_channels: int, width: int, depth: int, container: type[nn.Sequential] = blocks.Residual
) -> nn.Module:
    half = width // 2
    bottlenecks = (container(conv(half, half, 1), conv(half, half)) for _ in range(depth))
    return build_csp_block(in_channels, half, width, *bottlenecks)
