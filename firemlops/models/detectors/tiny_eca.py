"""tiny-eca: Wang, Li, Zhao and Zhou's lighter YOLOv4-tiny. See docs/detectors/tiny-eca.md."""

from functools import partial
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from firemlops.models import blocks
from firemlops.models.attention import ATTENTION, AttentionName
from firemlops.models.backbone import Backbone
from firemlops.models.design import Design, ModelSpec, Parts
from firemlops.models.heads.anchors import AnchorHead
from firemlops.models.necks import EachLevel, TopDownNeck
from firemlops.models.recipe import Recipe

leaky_relu = partial(nn.LeakyReLU, 0.1)
conv = partial(blocks.conv, activation=leaky_relu)
build_separable = partial(blocks.build_separable_conv, activation=leaky_relu)


class TinyEcaL3(Design):
    recipe = Recipe(
        imgsz=416,
        epochs=500,
        optimizer="Adam",
        lr=0.001,
        final_lr=0.05,
        restart_every=5,
        weight_decay=5e-4,
        interference=0.1,
        rotation=10,
        contrast=0.3,
    )

    heads: Literal[3, 4] = 3
    attention: AttentionName = "eca"

    def build(self, spec: ModelSpec, pretrained: bool) -> Parts:
        build_attention, widths = ATTENTION[self.attention], (256, 256, 128, 64)[: self.heads]
        steps = []
        for coarser, width in pairwise(widths):
            reduce, merged = conv(coarser, width // 2, 1), width * 3 // 2
            fuse = nn.Sequential(build_attention(merged), build_separable(merged, width))
            steps.append((reduce, fuse))
        neck = nn.Sequential(
            TopDownNeck(nn.Sequential(build_attention(512), conv(512, 256, 1)), steps),
            EachLevel(build_separable(width, 2 * width) for width in widths[::-1]),
        )
        channels = [2 * width for width in widths[::-1]]
        head = AnchorHead(channels, len(spec.classes), spec.imgsz, anchors_a_level=3)
        return _TinyDarknet(self.heads), neck, head


class TinyEcaL4(TinyEcaL3):
    heads: Literal[3, 4] = 4


class _CspBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.half_width = half = width // 2
        self.enter, self.first = build_separable(width, width), build_separable(half, half)
        self.mix = nn.Sequential(
            blocks.ConcatBranches(build_separable(half, half), nn.Identity()), conv(width, width, 1)
        )
        self.pool = nn.MaxPool2d(2)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next block's input and the neck's input."""
        features = self.enter(features)
        mixed = self.mix(self.first(features[:, self.half_width :]))
        return self.pool(torch.cat([features, mixed], 1)), mixed


class _TinyDarknet(Backbone):
    def __init__(self, levels: int) -> None:
        super().__init__()
        self.levels = levels
        self.first = nn.Sequential(conv(3, 32, stride=2), build_separable(32, 64, stride=2))
        self.blocks = nn.ModuleList(_CspBlock(width) for width in (64, 128, 256))
        self.last = build_separable(512, 512)

    def forward(self, images: Tensor) -> list[Tensor]:
        features, levels = self.first(images), []
        for block in self.blocks:
            features, level = block(features)
            levels.append(level)
        return [*levels, self.last(features)][-self.levels :]
