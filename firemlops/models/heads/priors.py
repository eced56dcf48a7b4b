"""The base class of heads that regress from fixed boxes: YOLO's anchors and SSD's priors."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from firemlops.models.heads.base import Head, RawOutput, compute_cell_centres


class PriorHead(Head):
    """Each prior has 4 box values, an objectness or background score, then the class scores."""

    sizes: Tensor  # (priors of every level, wh), as fractions of `imgsz`

    def __init__(
        self,
        channels: Sequence[int],
        strides: Sequence[int],
        sizes: Sequence[Tensor],
        num_classes: int,
        imgsz: int,
        build_layer: Callable[[int, int], nn.Sequential],
    ) -> None:
        super().__init__()
        self.strides, self.imgsz, self.value_count = tuple(strides), imgsz, 5 + num_classes
        self.counts = [len(level) for level in sizes]
        self.register_buffer("sizes", torch.cat(list(sizes)))
        self.levels: Any = nn.ModuleList(
            build_layer(width, count * self.value_count)
            for width, count in zip(channels, self.counts, strict=True)
        )

    def initialise_first_score_bias(self, logit: float) -> None:
        for level in self.levels:
            level[-1].bias.data[4 :: self.value_count] = logit

    @property
    def grid(self) -> Hashable:
        pixels = (self.sizes * self.imgsz).round().flatten().tolist()
        return type(self).__name__, self.strides, tuple(pixels)

    def forward(self, features: Sequence[Tensor]) -> RawOutput:
        maps = [level(x).float() for level, x in zip(self.levels, features, strict=True)]
        rows = [x.permute(0, 2, 3, 1).reshape(x.shape[0], -1, self.value_count) for x in maps]
        cells = torch.cat(rows, 1).transpose(1, 2)
        return {"boxes": cells[:, :4], "scores": cells[:, 4:], "feats": maps}

    def compute_priors(self, raw: RawOutput) -> Sequence[Tensor]:
        """Return each prior's centre, size and stride, in pixels."""
        tables = []
        by_level = (self.sizes * self.imgsz).split(self.counts)
        for level, stride, sizes in zip(raw["feats"], self.strides, by_level, strict=True):
            centres = compute_cell_centres(level)[:, None] * stride
            centres, sizes = torch.broadcast_tensors(centres, sizes)
            strides = torch.full_like(sizes[..., :1], stride)
            tables.append(torch.cat([centres, sizes, strides], 2).flatten(0, 1))
        return torch.cat(tables).split([2, 2, 1], 1)

    def get_class_layers(self) -> list[tuple[nn.Conv2d, Tensor]]:
        return [
            (level[-1], torch.arange(count * self.value_count).view(count, -1)[:, 5:])
            for level, count in zip(self.levels, self.counts, strict=True)
        ]
