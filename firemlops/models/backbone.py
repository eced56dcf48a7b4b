"""Backbones: from RGB in 0..1 to a feature map for each level, the finest first."""

import logging
from collections.abc import Iterable
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import Tensor, nn

from firemlops.errors import UserError

STRIDES = (8, 16, 32)


def fetch_pretrained_weights(name: str) -> str:
    """Return the path of a backbone's weights. They are downloaded only if not cached."""
    try:
        config = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError as error:
        raise UserError(f"timm has no pretrained backbone named '{name}'") from error
    if config is None or not config.hf_hub_id:
        raise UserError(f"timm has no pretrained weights for '{name}'")
    cached = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    if isinstance(cached, str):
        return cached
    try:
        return str(hf_hub_download(config.hf_hub_id, "model.safetensors"))
    except Exception as error:  # huggingface_hub's errors have no narrower base class
        raise UserError(
            f"could not download {config.hf_hub_id} from huggingface.co ({type(error).__name__}). "
            "Without network access, run `firemlops prefetch` on another machine and copy its "
            "~/.cache/huggingface here"
        ) from error


def create_timm_body(name: str, pretrained: bool, **options: Any) -> Any:
    """Create timm's network without its classifier."""
    # timm warns that the classifier's weights are unused, which is intended.
    logging.getLogger("timm").setLevel(logging.ERROR)
    overlay = {"file": fetch_pretrained_weights(name)} if pretrained else None
    return timm.create_model(
        name, pretrained, pretrained_cfg_overlay=overlay, features_only=True, **options
    )


def convert_pixels_to_floats(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2).float() / 255


class Backbone(nn.Module):
    channels: list[int]  # of each level; set only where a neck is built from them

    def forward_pixels(self, pixels: Tensor) -> list[Tensor]:
        """As `forward`, from decoded uint8 pixels of shape (batch, height, width, 3)."""
        return self(convert_pixels_to_floats(pixels))

    def get_pretrained_parameters(self) -> list[nn.Parameter]:
        """Return the parameters whose learning rate `train.backbone_lr` scales."""
        return []

    def get_stem_layers(self) -> list[nn.Module]:
        """Return the pretrained layers before stride 8, which `train.freeze_stem` freezes."""
        return []


class Stages(Backbone):
    """Runs `stages` in sequence, and returns the outputs of the last `levels` of them."""

    def __init__(self, stages: Iterable[nn.Module], levels: int) -> None:
        super().__init__()
        self.stages, self.levels = nn.ModuleList(stages), levels

    def forward(self, images: Tensor) -> list[Tensor]:
        features = [images]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[-self.levels :]


class TimmBackbone(Backbone):
    """An ImageNet network's features at strides 8, 16 and 32."""

    body: Any
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        try:
            self.body = create_timm_body(name, pretrained)
            self.levels = [self.body.feature_info.reduction().index(s) for s in STRIDES]
        except (RuntimeError, ValueError) as error:
            raise UserError(f"'{name}' has no feature maps at strides 8, 16 and 32") from error
        self.channels = [self.body.feature_info.channels()[level] for level in self.levels]
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(self.body.pretrained_cfg[key]).view(1, 3, 1, 1))

    def get_pretrained_parameters(self) -> list[nn.Parameter]:
        return list(self.parameters())

    def get_stem_layers(self) -> list[nn.Module]:
        prefixes = tuple(f"{n}." for n in self.body.feature_info.module_name()[: self.levels[0]])
        layers = [
            (f"{name}.".startswith(prefixes), layer)
            for name, layer in self.body.named_modules()
            if not list(layer.children()) or list(layer.parameters(recurse=False))
        ]
        end = max((index + 1 for index, (is_stem, _) in enumerate(layers) if is_stem), default=0)
        return [layer for _, layer in layers[:end]]

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.body((images - self.mean) / self.std)
        return [features[level] for level in self.levels]
