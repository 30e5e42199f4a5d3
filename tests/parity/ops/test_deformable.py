"""Deformable convolution against torchvision."""

import functools
import math

import jax
import numpy as np
import pytest
import torch
import torchvision

from tests.helpers import compute_relative_error, sample_normal
from tests.parity.helpers import to_nchw_tensor
from vcjax import ops

pytestmark = pytest.mark.parity


@pytest.mark.parametrize(
    ("kernel_size", "stride", "padding", "dilation"),
    [((1, 1), 1, (0, 0), 1), ((3, 3), 1, (1, 1), 1), ((5, 5), 1, (2, 2), 1), ((2, 3), 2, (0, 3), 2)],
)
def test_deformable_conv2d_output_and_gradients_match_torchvision(kernel_size, stride, padding, dilation):
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    inputs, kernel = sample_normal(2, 7, 9, 5), sample_normal(*kernel_size, 5, 4, seed=1)
    output_size = jax.eval_shape(functools.partial(ops.conv2d, **options), inputs, kernel).shape[1:3]
    noise = sample_normal(2, *output_size, 2 * math.prod(kernel_size), seed=2)
    cotangent = sample_normal(2, *output_size, 4, seed=3)

    @jax.jit
    def compute_output_and_gradients(*args):
        output, vjp = jax.vjp(functools.partial(ops.deformable_conv2d, **options), *args)
        return output, *vjp(cotangent)

    offset_cases = {
        "zero, as at initialization": 0 * noise,
        "small": noise,
        "integer, including the border": np.round(3 * noise),
        "mostly out of bounds": 8 * noise,
    }
    for case, offsets in offset_cases.items():
        torch_args = to_nchw_tensor(inputs), to_nchw_tensor(offsets), torch.tensor(kernel.transpose(3, 2, 0, 1))
        output = torchvision.ops.deform_conv2d(*(arg.requires_grad_() for arg in torch_args), **options)
        *nchw_gradients, kernel_gradient = torch.autograd.grad(output, torch_args, to_nchw_tensor(cotangent))
        expected = [tensor.detach().permute(0, 2, 3, 1) for tensor in (output, *nchw_gradients)]
        expected.append(kernel_gradient.permute(2, 3, 1, 0))

        actual = compute_output_and_gradients(inputs, offsets, kernel)

        assert max(map(compute_relative_error, actual, expected)) < 1e-5, case
