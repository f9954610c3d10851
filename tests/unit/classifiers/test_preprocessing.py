import pytest
import timm
import torch
import torchvision
from support.images import PHOTO
from torch import nn

from pixward.classifiers import architectures
from pixward.networks import Normalized

SIZES = [(640, 427), (300, 501), (100, 100)]


def assert_same_input(config, reference_transform, size):
    photo, normalize = PHOTO.resize(size), Normalized(nn.Flatten(), config.mean, config.std)
    expected = reference_transform(photo).flatten()[None]
    torch.testing.assert_close(normalize(config.preprocess(photo)[None]), expected, atol=0.04, rtol=0)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"crop_mode": "squash"},
        {"crop_mode": "border"},
        {"crop_pct": 1.15},
        {"crop_mode": "border", "crop_pct": 1},
    ],
)
def test_timm_preprocessing_matches_timm(overrides, size):
    network = nn.Module()
    network.pretrained_cfg = timm.get_pretrained_cfg("resnet18.a1_in1k").to_dict() | overrides
    reference = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    assert_same_input(architectures.get_input_config("timm:resnet18", network), reference, size)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", ["resnet18", "vit_h_14"])
def test_torchvision_preprocessing_matches_torchvision(name, size):
    reference = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    assert_same_input(architectures.get_input_config(f"torchvision:{name}", None), reference, size)
