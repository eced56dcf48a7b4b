"""The optimiser that a recipe describes, and the moving average of the weights."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from firemlops.models.network import Network
from firemlops.models.recipe import Recipe

_NORMALISATION_LAYERS = (nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm)
_MAX_AVERAGE_DECAY = 0.9999


def create_optimizer(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    """Each group's `peak_lr` is the rate that the schedule multiplies."""
    pretrained = set(network.backbone.get_pretrained_parameters())
    parameters_by_group = defaultdict(list)
    for layer in network.modules():
        for name, parameter in layer.named_parameters(recurse=False):
            is_decayed = "bias" not in name and not isinstance(layer, _NORMALISATION_LAYERS)
            peak_lr = recipe.lr * (recipe.backbone_lr if parameter in pretrained else 1)
            parameters_by_group[peak_lr, recipe.weight_decay * is_decayed].append(parameter)
    groups = [
        {"params": parameters, "peak_lr": peak_lr, "weight_decay": weight_decay}
        for (peak_lr, weight_decay), parameters in parameters_by_group.items()
    ]
    if recipe.optimizer == "SGD":
        return torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=True, foreach=True)
    adam = torch.optim.AdamW if recipe.optimizer == "AdamW" else torch.optim.Adam
    return adam(groups, betas=(recipe.momentum, 0.999), fused=True)


def create_moving_average(network: Network) -> AveragedModel:
    return AveragedModel(network, multi_avg_fn=_update_average, use_buffers=True).eval()


def _update_average(
    averages: Sequence[Tensor], values: Sequence[Tensor], count: Tensor | int
) -> None:
    """Averages over about the last tenth of the steps so far, so it suits any training's length."""
    step_count = int(count)
    decay = min((1 + step_count) / (10 + step_count), _MAX_AVERAGE_DECAY)
    if averages[0].is_floating_point():  # the others are batch normalisation's counters
        get_ema_multi_avg_fn(decay)(averages, values, count)
