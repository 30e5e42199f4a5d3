"""The feature pyramids against torchvision's FPN and PyTorch's transposed convolution."""

import math

import jax
import jax.numpy as jnp
import pytest
import torch
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool

from experiments.torch_reference.weights import convert_to_state_dict, to_torchvision_fpn_key
from tests.helpers import compute_relative_error, compute_value_and_gradients, randomize_variables, sample_normal
from tests.parity.helpers import backpropagate, to_nchw_tensor
from vcjax.layers import FPN, SimplePyramid

pytestmark = pytest.mark.parity


@pytest.mark.parametrize(("height", "width"), [(16, 24), (13, 19)])
def test_fpn_outputs_and_gradients_match_torchvision(height, width):
    feature_maps = [
        sample_normal(2, math.ceil(height / 2**level), math.ceil(width / 2**level), 3 + level, seed=level)
        for level in range(3)
    ]
    fpn = FPN(8)
    variables = randomize_variables(jax.eval_shape(fpn.init, jax.random.key(0), feature_maps))
    torch_fpn = FeaturePyramidNetwork([3, 4, 5], 8, LastLevelMaxPool())
    state_dict = convert_to_state_dict(None, variables)
    torch_fpn.load_state_dict({to_torchvision_fpn_key(key): tensor for key, tensor in state_dict.items()})

    def apply_and_flatten(feature_maps):
        return jnp.concatenate([output.ravel() for output in fpn.apply(variables, feature_maps)])

    actual, gradients = compute_value_and_gradients(apply_and_flatten, feature_maps)
    torch_inputs = {str(level): to_nchw_tensor(x).requires_grad_() for level, x in enumerate(feature_maps)}
    torch_outputs = torch_fpn(torch_inputs).values()
    expected = backpropagate(torch.cat([output.movedim(1, -1).flatten() for output in torch_outputs]))

    assert compute_relative_error(actual, expected) < 1e-5
    for gradient, torch_input in zip(gradients, torch_inputs.values(), strict=True):
        assert compute_relative_error(to_nchw_tensor(gradient), torch_input.grad) < 1e-5


def test_simple_pyramid_upsampling_matches_transposed_convolution():
    inputs = sample_normal(2, 4, 6, 8)
    variables = randomize_variables(jax.eval_shape(SimplePyramid().init, jax.random.key(0), inputs))
    state_dict = convert_to_state_dict(None, variables)

    actual = jax.jit(SimplePyramid().apply)(variables, inputs)[1]
    expected = torch.nn.functional.conv_transpose2d(
        to_nchw_tensor(inputs), state_dict["middle.weight"].transpose(0, 1), state_dict["middle.bias"], stride=2
    )

    assert compute_relative_error(to_nchw_tensor(actual), expected) < 1e-5
