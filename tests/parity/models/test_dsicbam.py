"""DSICBAMNet, its ablation and its two baselines against their PyTorch references, in training mode."""

import pytest

import vcjax
from experiments.torch_reference.networks import create_torch_model
from tests.helpers import make_random_variables
from tests.parity.training import assert_adam_steps_match, assert_forward_pass_matches

pytestmark = pytest.mark.parity
CLASS_COUNT = 11
SMALL_ARGS = {"widths": (16, 32, 64)}  # One block of each stride.


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("dsicbamnet", {}), id="full_size", marks=pytest.mark.full_size),
        pytest.param(("dsicbamnet", SMALL_ARGS), id="dsicbamnet"),
        pytest.param(("dsicbamnet", SMALL_ARGS | {"attention": "cbam", "separable": False}), id="cbam_not_separable"),
        pytest.param(("dscnet", SMALL_ARGS), id="dscnet"),
        pytest.param(("cnn", {"widths": (16, 32)}), id="cnn"),
    ],
)
def model_and_reference(request):
    name, model_args = request.param
    model = vcjax.create_model(name, num_classes=CLASS_COUNT, **model_args)
    return model, make_random_variables(model), create_torch_model(name, model)


def test_dsicbamnet_forward_pass_matches_reference(model_and_reference):
    # BatchNorm amplifies float32 rounding errors if the last feature map has only a few pixels.
    stride = 2 ** (len(model_and_reference[0].widths) - 1)
    assert_forward_pass_matches(*model_and_reference, (6, 10 * stride, 12 * stride, 3))


def test_dsicbamnet_adam_steps_match_reference(model_and_reference):
    # The height and width are not multiples of the total stride.
    input_shape = (6, 40, 52, 3) if len(model_and_reference[0].widths) > 3 else (6, 18, 26, 3)
    assert_adam_steps_match(*model_and_reference, input_shape, CLASS_COUNT)
