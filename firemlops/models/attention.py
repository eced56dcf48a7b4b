"""Attention blocks. Each keeps the shape of its input, at any image size."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from firemlops.models.blocks import Residual


class Eca(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        kernel = 2 * math.floor((math.log2(channels) / 2 + 0.5) / 2) + 1  # the nearest odd number
        self.mix = nn.Conv1d(1, 1, kernel, padding=kernel // 2, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        weights = self.mix(features.mean((2, 3))[:, None]).sigmoid()
        return features * weights.transpose(1, 2)[..., None]


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        hidden = channels // reduction
        self.squeeze = nn.Conv2d(channels, hidden, 1, bias=False)
        self.excite = nn.Conv2d(hidden, channels, 1, bias=False)

    def compute_logits(self, features: Tensor) -> Tensor:
        return self.excite(self.squeeze(features.mean((2, 3), keepdim=True)).relu())

    def forward(self, features: Tensor) -> Tensor:
        return features * self.compute_logits(features).sigmoid()


class ChannelAttention(SqueezeExcite):
    """CBAM's channel attention: one shared MLP on the mean and on the maximum."""

    def compute_logits(self, features: Tensor) -> Tensor:
        maxima = features.amax((2, 3), keepdim=True)
        return super().compute_logits(features) + super().compute_logits(maxima)


class SpatialAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        summary = torch.cat([features.mean(1, keepdim=True), features.amax(1, keepdim=True)], 1)
        return features * self.mix(summary).sigmoid()


class ConcurrentExcite(nn.Module):
    """scSE: the sum of a channel gate and a spatial gate (`place`, a key of saved weights)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channel, self.place = SqueezeExcite(channels), nn.Conv2d(channels, 1, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.channel(features) + features * self.place(features).sigmoid()


AttentionName = Literal["none", "eca", "se", "cbam", "sam", "scse"]
ATTENTION: dict[AttentionName, Callable[[int], nn.Module]] = {
    "none": nn.Identity,
    "eca": Eca,
    "se": SqueezeExcite,
    "cbam": lambda channels: nn.Sequential(ChannelAttention(channels), SpatialAttention()),
    "sam": lambda _: SpatialAttention(),
    "scse": ConcurrentExcite,
}


class Encoder(nn.Module):
    """A Transformer encoder over the cells of a feature map."""

    HEAD_COUNT = 4

    def __init__(self, channels: int) -> None:
        super().__init__()
        # A convolution encodes relative position, so the layer takes any image size.
        self.position = Residual(nn.Conv2d(channels, channels, 3, padding=1, groups=channels))
        self.project = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, 3 * channels))
        self.merge = nn.Linear(channels, channels)
        self.feed_forward = Residual(
            nn.LayerNorm(channels),
            nn.Linear(channels, 4 * channels),
            nn.ReLU(),
            nn.Linear(4 * channels, channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        cells = self.position(features).flatten(2).transpose(1, 2)
        qkv = self.project(cells).reshape(*cells.shape[:2], 3 * self.HEAD_COUNT, -1)
        query, key, value = qkv.transpose(1, 2).split(self.HEAD_COUNT, 1)
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        cells = self.feed_forward(cells + self.merge(attended))
        return cells.transpose(1, 2).reshape(features.shape)
