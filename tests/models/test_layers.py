import pytest
import torch

from firemlops.models.attention import ATTENTION, Eca
from firemlops.models.detectors.cam_vgg_ssd import ColourGate


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_keeps_the_shape_of_its_input(name):
    features = torch.rand(2, 32, 3, 5)
    assert ATTENTION[name](32)(features).shape == features.shape


def test_colour_attention_starts_with_blue_at_three_fifths():
    weights = ColourGate()(torch.ones(1, 3, 2, 2))[0, :, 0, 0]
    assert (weights / weights.sum()).tolist() == pytest.approx([0.2, 0.2, 0.6])


def test_the_eca_kernel_grows_with_the_channels():
    assert [Eca(channels).mix.kernel_size[0] for channels in (64, 96, 384, 512)] == [3, 3, 5, 5]
