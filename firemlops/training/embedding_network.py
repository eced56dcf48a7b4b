"""The network that computes image embeddings. It is exported once, so imports need no torch."""

from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from firemlops.models.backbone import fetch_pretrained_weights
from firemlops.training.onnx_tracing import trace_to_onnx

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
_LAYOUT_CHANNELS, _SUBJECT_CHANNELS = 48, 192
# All blank skies have the same symmetric component, so it must not produce a match alone.
_SYMMETRIC_WEIGHT = 0.35
# The antisymmetric component's norm is 2.4 or more in 99% of photographs, and noise in a blank sky.
_MIN_ANTISYMMETRIC_NORM = 2.5


class _EmbeddingNetwork(nn.Module):
    body: Any

    def __init__(self) -> None:
        super().__init__()
        weights = {"file": fetch_pretrained_weights(BACKBONE)}
        body: Any = timm.create_model(BACKBONE, True, pretrained_cfg_overlay=weights)
        self.body = body
        self.mean, self.std = (
            255 * torch.tensor(body.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std")
        )
        self.layout_basis = _create_basis(body.blocks[4][0].conv.in_channels, _LAYOUT_CHANNELS)
        self.subject_basis = _create_basis(body.conv_head.out_channels, _SUBJECT_CHANNELS)
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """`images` alternates each image with its mirror image, which makes both outputs
        independent of mirroring, apart from the sign of the layout's second half."""
        body = self.body
        pixels = (images.permute(0, 3, 1, 2).float() - self.mean) / self.std
        features = body.blocks[:4](body.bn1(body.conv_stem(pixels)))

        cells = features.permute(0, 2, 3, 1) @ self.layout_basis
        cells = cells[::2] + cells[1::2].flip(2)
        # Subtract each row's mean, because sky above ground is common to all landscapes.
        cells = normalize(cells - cells.mean(2, keepdim=True), dim=3)
        left, right = cells[:, :, :2], cells.flip(2)[:, :, :2]
        symmetric = normalize((left + right).flatten(1)) * _SYMMETRIC_WEIGHT**0.5
        antisymmetric = normalize((left - right).flatten(1), eps=_MIN_ANTISYMMETRIC_NORM)
        layout = torch.cat([symmetric, antisymmetric * (1 - _SYMMETRIC_WEIGHT) ** 0.5], 1)

        pooled = body.blocks[4](features).mean((2, 3), keepdim=True)
        subject = body.conv_head((pooled[::2] + pooled[1::2]) / 2).flatten(1)
        # ImageNet's statistics keep an embedding independent of the workspace's other images.
        subject = (subject - body.norm_head.running_mean) / body.norm_head.running_var.sqrt()
        return layout, normalize(subject @ self.subject_basis)


def _create_basis(in_channels: int, out_channels: int) -> Tensor:
    """Return a seeded random orthonormal projection, which approximately preserves angles."""
    basis, _ = np.linalg.qr(np.random.RandomState(0).normal(size=(in_channels, out_channels)))
    return torch.tensor(basis, dtype=torch.float32)


def export_embedding_network(side: int) -> bytes:
    example = torch.zeros(4, side, side, 3, dtype=torch.uint8)
    return trace_to_onnx(_EmbeddingNetwork(), example, ["batch"])
