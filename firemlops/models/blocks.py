"""Network blocks used by several detectors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d
from ultralytics.nn.modules import RepConv

Activation = Callable[..., nn.Module]


def conv(
    in_channels: int,
    out_channels: int,
    kernel: int = 3,
    stride: int = 1,
    groups: int = 1,
    activation: Activation = nn.ReLU,  # runtimes fuse it into the convolution, unlike SiLU
) -> nn.Sequential:
    padding = (kernel - 1) // 2
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel, stride, padding, groups=groups, bias=False),
        nn.BatchNorm2d(out_channels),
        activation(inplace=True),
    )


def build_separable_conv(
    in_channels: int, out_channels: int, stride: int = 1, **options: Any
) -> nn.Sequential:
    return nn.Sequential(
        conv(in_channels, in_channels, 3, stride, groups=in_channels, **options),
        conv(in_channels, out_channels, 1, **options),
    )


def build_rep_conv(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    """3x3, 1x1 and identity branches, which `Network.create_fused_copy` fuses into one 3x3."""
    block = RepConv(in_channels, out_channels, s=stride, act=nn.ReLU(inplace=True), bn=True)
    if stride > 1:
        block.conv2.conv = _SampledPointwise(in_channels, out_channels, 1, stride, bias=False)
    return block


class _SampledPointwise(nn.Conv2d):
    """A strided 1x1. With AVX-512 and 3 channels, `nn.Conv2d`'s backward pass corrupts memory."""

    def forward(self, features: Tensor) -> Tensor:
        return conv2d(features[..., :: self.stride[0], :: self.stride[1]], self.weight)


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class ConcatBranches(nn.Module):
    """Concatenates the channels of its branches."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self.branches], 1)


def build_csp_block(
    in_channels: int, width: int, out_channels: int, *inner: nn.Module, **options: Any
) -> nn.Sequential:
    """Build a cross-stage partial block: one branch runs `inner`, and the other bypasses it."""
    main, bypass = (conv(in_channels, width, 1, **options) for _ in range(2))
    branches = ConcatBranches(nn.Sequential(main, *inner), bypass)
    return nn.Sequential(branches, conv(2 * width, out_channels, 1, **options))


class PyramidPool(nn.Module):
    """Enlarges the receptive field cheaply, for plumes that fill the frame."""

    def __init__(self, in_channels: int, width: int, out_channels: int, **options: Any) -> None:
        super().__init__()
        self.reduce = conv(in_channels, width, 1, **options)
        self.pool = nn.MaxPool2d(5, 1, 2)
        self.merge = conv(4 * width, out_channels, 1, **options)

    def forward(self, features: Tensor) -> Tensor:
        levels = [self.reduce(features)]
        for _ in range(3):
            levels.append(self.pool(levels[-1]))
        return self.merge(torch.cat(levels, 1))
