"""Initialises one network from another's weights, with classes matched by name."""

from dataclasses import replace

import torch

from firemlops.models import zoo
from firemlops.models.design import ModelSpec
from firemlops.models.network import Network


def has_same_architecture(first: ModelSpec, second: ModelSpec) -> bool:
    return (first.name, first.options) == (second.name, second.options)


def transfer_weights(source: Network, classes: list[str], imgsz: int) -> Network:
    """A class that is not in `source` keeps its initial weights."""
    spec = replace(source.spec, classes=classes, imgsz=imgsz)
    network, state = zoo.build_network(spec, pretrained=False), source.state_dict()
    source_classes = [name.casefold() for name in source.spec.classes]
    indices = [index for index, name in enumerate(classes) if name.casefold() in source_classes]
    source_indices = [source_classes.index(classes[index].casefold()) for index in indices]
    layer_names = {layer: name for name, layer in network.named_modules()}
    layers = zip(network.head.get_class_layers(), source.head.get_class_layers(), strict=True)
    for (layer, rows), (_, source_rows) in layers:
        for key, values in layer.state_dict(prefix=f"{layer_names[layer]}.").items():
            saved, state[key] = state[key], values
            values[_mask_other_rows(rows, values)] = saved[_mask_other_rows(source_rows, saved)]
            values[rows[:, indices]] = saved[source_rows[:, source_indices]]
    network.load_state_dict(state)
    return network


def _mask_other_rows(class_rows: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Select the output channels that score no class: boxes, objectness or background."""
    return ~torch.isin(torch.arange(len(values)), class_rows.flatten())
