"""Pretrained SimAM-EfficientNet-B4 and MobileNetV2 against timm, with dropout and stochastic depth."""

import pytest
import timm
import torch

import vcjax
from experiments.torch_reference.simam import add_simam
from tests.parity.training import assert_adam_steps_match, assert_forward_pass_matches

pytestmark = [pytest.mark.parity, pytest.mark.full_size]
CLASS_COUNT = 5


def create_timm_model_with_dropout(name, dropout_rate, drop_path_rate):
    """Return timm's model with a `Dropout` module, since its functional dropout cannot take a forward hook."""
    torch_model = timm.create_model(name, num_classes=CLASS_COUNT, drop_path_rate=drop_path_rate)
    torch_model.global_pool = torch.nn.Sequential(torch_model.global_pool, torch.nn.Dropout(dropout_rate))
    return torch_model


@pytest.fixture(scope="module", params=["simam_efficientnet_b4", "mobilenetv2_100"])
def model_and_reference(request):
    if request.param == "simam_efficientnet_b4":
        torch_model = add_simam(create_timm_model_with_dropout("efficientnet_b4", 0.4, 0.2))
    else:
        torch_model = create_timm_model_with_dropout(request.param, 0.2, 0.0)
    return *vcjax.load_pretrained(request.param, num_classes=CLASS_COUNT), torch_model


def test_pretrained_model_forward_pass_matches_timm(model_and_reference):
    # BatchNorm amplifies float32 rounding errors if the last feature map has only a few pixels.
    assert_forward_pass_matches(*model_and_reference, (6, 160, 192, 3))


def test_pretrained_model_adam_steps_match_timm(model_and_reference):
    assert_adam_steps_match(*model_and_reference, (6, 64, 80, 3), CLASS_COUNT)
