"""MSPTF's fusion layer against its PyTorch reference."""

import jax
import pytest

from experiments.torch_reference import msptf
from experiments.torch_reference.weights import convert_to_state_dict
from tests.helpers import compute_relative_error, compute_value_and_gradients, randomize_variables, sample_normal
from tests.parity.helpers import assert_state_dicts_close, backpropagate, get_parameter_gradients, to_nchw_tensor
from vcjax.layers import MSCCF

pytestmark = pytest.mark.parity


def test_msccf_output_and_gradients_match_reference():
    inputs = sample_normal(2, 5, 7, 16), sample_normal(2, 5, 7, 24, seed=1)
    variables = randomize_variables(jax.eval_shape(MSCCF().init, jax.random.key(0), *inputs))
    torch_layer = msptf.MSCCF(16, 24)
    torch_layer.load_state_dict(convert_to_state_dict(None, variables))

    actual, param_gradients, *input_gradients = compute_value_and_gradients(MSCCF().apply, variables, *inputs)
    torch_inputs = [to_nchw_tensor(x).requires_grad_() for x in inputs]
    expected = backpropagate(torch_layer(*torch_inputs).movedim(1, -1))

    assert compute_relative_error(actual, expected) < 1e-5
    for gradient, torch_input in zip(input_gradients, torch_inputs, strict=True):
        assert compute_relative_error(to_nchw_tensor(gradient), torch_input.grad) < 1e-4
    assert_state_dicts_close(convert_to_state_dict(None, param_gradients), get_parameter_gradients(torch_layer), 1e-4)
