"""Measures the parameter count and FLOPs of a network as it is exported."""

from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from firemlops.models.network import Network


def measure_size(network: Network) -> dict[str, Any]:
    """GFLOPs count a multiply-add as two operations, on one square image."""
    fused, side = network.create_fused_copy(), network.spec.imgsz
    params = sum(values.numel() for values in fused.parameters())
    # Export fuses a batch norm's scale into the preceding convolution; its shift is the bias.
    norms = (layer for layer in fused.modules() if isinstance(layer, nn.BatchNorm2d))
    params -= sum(norm.num_features for norm in norms)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        fused.model(torch.zeros(1, 3, side, side))
    return {"params": params, "gflops": round(counter.get_total_flops() / 1e9, 2), "imgsz": side}
