"""spark, the default student: ember's neck and head on a backbone of plain convolutions."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from firemlops.models.backbone import Backbone, Stages, create_timm_body
from firemlops.models.design import Design, ModelSpec, Parts
from firemlops.models.detectors.ember import build_anchor_free_parts
from firemlops.models.recipe import Recipe


class Spark(Design):
    """The "minimal" MobileNetV3-Small: no squeeze-excite, hard-swish or 5x5, all slow on a CPU."""

    recipe = Recipe(distill=0.5)
    backbone_name = "tf_mobilenetv3_small_minimal_100.in1k"

    def build(self, spec: ModelSpec, pretrained: bool) -> Parts:
        backbone = _MinimalMobileNet(self.backbone_name, pretrained)
        return build_anchor_free_parts(backbone, spec, width=32)


class _MinimalMobileNet(Backbone):
    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        body = create_timm_body(name, pretrained, pad_type="")  # TensorFlow's padding is a layer
        self.channels = [24, 48, 96]
        self.first, blocks = body.conv_stem, body.blocks
        with torch.no_grad():  # convert the pretrained input range, -1..1, to 0..1
            body.bn1.running_mean += self.first.weight.sum((1, 2, 3))
            self.first.weight *= 2
        stem = nn.Sequential(body.bn1, body.act1, blocks[0])
        self.rest = Stages([stem, blocks[1], nn.Sequential(*blocks[2:4]), blocks[4]], levels=3)

    def get_pretrained_parameters(self) -> list[nn.Parameter]:
        return list(self.parameters())

    def get_stem_layers(self) -> list[nn.Module]:
        return [self.first, self.rest.stages[0]]

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.rest(self.first(images))

    def forward_pixels(self, pixels: Tensor) -> list[Tensor]:
        """Read each pixel row as one channel three times as wide, which avoids a transpose."""
        kernel = self.first.weight.permute(0, 2, 3, 1).reshape(-1, 1, 3, 9) / 255
        rows = pixels.flatten(2)[:, None].float()
        return self.rest(conv2d(rows, kernel, stride=(2, 6), padding=(1, 3)))
