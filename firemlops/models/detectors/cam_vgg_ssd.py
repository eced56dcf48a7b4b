"""cam-vgg-ssd: SSD on VGG16, with attention that favours blue. See docs/detectors/ssd.md."""

from functools import partial
from itertools import pairwise

import torch
from safetensors import safe_open
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation

from firemlops.models.attention import ChannelAttention
from firemlops.models.backbone import Stages, fetch_pretrained_weights
from firemlops.models.design import Design, ModelSpec, Parts
from firemlops.models.heads.ssd import SsdHead
from firemlops.models.necks import CoarserLevels, EachLevel
from firemlops.models.recipe import Recipe

build_conv = partial(Conv2dNormActivation, norm_layer=None)
COLOUR_WEIGHTS = (0.2, 0.2, 0.6)


class CamVggSsd(Design):
    recipe = Recipe(batch=32, epochs=40, optimizer="Adam", lr=5e-4, weight_decay=5e-4, mosaic=0)
    backbone_name = "vgg16.tv_in1k"

    colour_attention: bool = True

    def build(self, spec: ModelSpec, pretrained: bool) -> Parts:
        backbone = _Vgg(self.colour_attention)
        if pretrained:
            backbone.load_pretrained(fetch_pretrained_weights(self.backbone_name))
        channels = (512, 1024, 512, 256, 256, 256)
        extras = CoarserLevels(
            nn.Sequential(build_conv(previous, n // 2, 1), build_conv(n // 2, n, stride=2))
            for previous, n in pairwise(channels[1:])
        )
        neck = nn.Sequential(EachLevel([_Rescale(512), nn.Identity()]), extras)
        head = SsdHead(
            channels, len(spec.classes), spec.imgsz, partial(build_conv, activation_layer=None)
        )
        return backbone, neck, head


class _FeatureGate(ChannelAttention):
    """Initialised as the identity, because VGG has no batch norm to rescale a halved signal."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__(channels, reduction)
        nn.init.zeros_(self.excite.weight)

    def forward(self, features: Tensor) -> Tensor:
        return 2 * super().forward(features)


class ColourGate(_FeatureGate):
    def __init__(self) -> None:
        super().__init__(3, reduction=1)
        self.bias = nn.Parameter(torch.tensor(COLOUR_WEIGHTS).log().view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return images * 3 * (self.compute_logits(images) + self.bias).softmax(1)


class _Rescale(nn.Module):
    """SSD's L2 normalisation: stride 8 has far larger activations than deeper levels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.full((channels, 1, 1), 20.0))

    def forward(self, features: Tensor) -> Tensor:
        return features * (features.square().sum(1, keepdim=True) + 1e-6).rsqrt() * self.gain


class _Vgg(Stages):
    def __init__(self, attention: bool) -> None:
        stages: list[nn.Module] = []
        in_width = 3
        for width, depth in ((64, 2), (128, 2), (256, 3), (512, 3)):
            colour = ColourGate() if attention else nn.Identity()
            layers = [build_conv(width if index else in_width, width) for index in range(depth)]
            gate = _FeatureGate(width) if attention else nn.Identity()
            stages.append(nn.Sequential(nn.MaxPool2d(2) if stages else colour, *layers, gate))
            in_width = width
        conv5 = (build_conv(512, 512) for _ in range(3))
        classifier = (build_conv(512, 1024, dilation=6), build_conv(1024, 1024, 1))
        stages.append(nn.Sequential(nn.MaxPool2d(2), *conv5, nn.MaxPool2d(3, 1, 1), *classifier))
        super().__init__(stages, levels=2)

    def _get_convolutions(self) -> list[nn.Module]:
        return [layer[0] for layer in self.modules() if isinstance(layer, Conv2dNormActivation)]

    def load_pretrained(self, path: str) -> None:
        with safe_open(path, "pt") as file:
            indices = {int(key.split(".")[1]) for key in file.keys() if "features" in key}  # noqa: SIM118
            names = [f"features.{index}" for index in sorted(indices)]
            names += ["pre_logits.fc1", "pre_logits.fc2"]
            for name, layer in zip(names, self._get_convolutions(), strict=True):
                for key, target in layer.named_parameters():
                    # As SSD does, subsample the two dense layers to fit the convolutions.
                    saved = file.get_tensor(f"{name}.{key}")
                    sizes = zip(saved.shape, target.shape, strict=True)
                    target.data.copy_(saved[*(slice(None, None, -(-a // b)) for a, b in sizes)])

    def get_pretrained_parameters(self) -> list[nn.Parameter]:
        return [value for layer in self._get_convolutions() for value in layer.parameters()]

    def get_stem_layers(self) -> list[nn.Module]:
        return self._get_convolutions()[:7]

    def forward(self, images: Tensor) -> list[Tensor]:
        mean, std = (
            images.new_tensor(values).view(3, 1, 1)
            for values in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        )
        return super().forward((images - mean) / std)
