"""Necks map a backbone's feature maps to a head's. Each takes and returns the finest first."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate


class PathNeck(nn.ModuleDict):
    """Fuses strides 8, 16 and 32 top-down, then bottom-up. A detector supplies the layers."""

    def __init__(self, **layers: nn.Module) -> None:
        super().__init__(layers)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        fine, middle, coarse = features
        coarse = self["context"](coarse)
        middle = self["down_16"](_upsample_and_concat(coarse, middle))
        fine = self["down_8"](_upsample_and_concat(middle, fine))
        middle = self["up_16"](torch.cat([self["shrink_8"](fine), middle], 1))
        coarse = self["up_32"](torch.cat([self["shrink_16"](middle), coarse], 1))
        return [fine, middle, coarse]


class TopDownNeck(nn.Module):
    """A feature pyramid. A step is a layer for the coarser level and one for the concatenation."""

    def __init__(self, top: nn.Module, steps: Iterable[tuple[nn.Module, nn.Module]]) -> None:
        super().__init__()
        self.top = top
        self.narrow, self.fuse = map(nn.ModuleList, zip(*steps, strict=True))

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        levels = [self.top(features[-1])]
        for narrow, fuse, finer in zip(self.narrow, self.fuse, features[-2::-1], strict=True):
            levels.insert(0, fuse(_upsample_and_concat(narrow(levels[0]), finer)))
        return levels


class EachLevel(nn.ModuleList):
    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        return [layer(level) for layer, level in zip(self, features, strict=True)]


class CoarserLevels(nn.ModuleList):
    """Appends one level for each layer, computed from the previous coarsest level."""

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        levels = list(features)
        for layer in self:
            levels.append(layer(levels[-1]))
        return levels


def _upsample_and_concat(coarse: Tensor, fine: Tensor) -> Tensor:
    return torch.cat([interpolate(coarse, scale_factor=2), fine], 1)
