"""Tests of the CPU's depthwise convolution against NumPy and XLA's grouped convolution."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import compute_value_and_gradients, sample_normal
from tests.ops.references import assert_all_close, compute_conv2d_and_gradients, xla_conv2d
from tests.ops.targets import GPU
from vcjax import ops
from vcjax.ops import dispatch

TOLERANCES = {"float32": 2e-5, "bfloat16": 1e-2, "float16": 2e-3, "float64": 1e-12}
INPUT = sample_normal(4, 7, 6, 3)
KERNEL = sample_normal(3, 3, 1, 3, seed=1)
depthwise_conv = functools.partial(ops.depthwise_conv2d, stride=2, padding=(1, 1))
reference_conv = functools.partial(xla_conv2d, stride=2, padding=(1, 1))


def lower_gradient():
    gradient = jax.grad(lambda x, kernel: (depthwise_conv(x, kernel) ** 2).sum(), (0, 1))
    return jax.jit(gradient).lower(INPUT, KERNEL).as_text()


@pytest.mark.parametrize(
    ("shape", "window", "stride", "padding", "dtype"),
    [
        ((2, 1, 1, 4), (5, 5), 2, (2, 2), "float32"),
        ((1, 5, 37, 17), (3, 3), 2, (1, 1), "float32"),
        ((1, 3, 31, 2), (5, 5), 1, (2, 2), "bfloat16"),
        ((3, 4, 40, 20), (1, 1), 3, (0, 0), "float16"),
        ((2, 6, 9, 1), (2, 2), 1, (1, 1), "float64"),
        ((2, 12, 8, 5), (3, 3), 1, (0, 0), "float16"),
        ((1, 9, 10, 3), (7, 7), 3, (3, 3), "float32"),
        ((2, 4, 12, 8), (1, 5), 2, (0, 0), "bfloat16"),
        ((1, 11, 7, 6), (4, 3), 3, (2, 1), "float64"),
    ],
)
def test_depthwise_conv2d_value_and_gradients_match_numpy(shape, window, stride, padding, dtype):
    x = sample_normal(*shape).astype(jnp.dtype(dtype))
    kernel = sample_normal(*window, 1, shape[3], seed=1).astype(x.dtype)
    with jax.enable_x64(dtype == "float64"):
        convolve = functools.partial(ops.depthwise_conv2d, stride=stride, padding=padding)
        actual = compute_value_and_gradients(convolve, x, kernel)
    assert all(array.dtype == dtype for array in actual)
    assert_all_close(actual, compute_conv2d_and_gradients(x, kernel, stride, padding), TOLERANCES[dtype])


def test_depthwise_conv2d_on_cpu_avoids_xla_convolution():
    assert "stablehlo.convolution" not in lower_gradient()


def test_depthwise_conv2d_on_gpu_uses_equivalent_xla_convolution():
    expected = depthwise_conv(INPUT, KERNEL)
    with dispatch.use_target(GPU):
        assert "stablehlo.convolution" in lower_gradient()
        assert_all_close([depthwise_conv(INPUT, KERNEL)], [expected], 1e-5)


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (2, 4)])
def test_depthwise_conv2d_under_vmap_matches_xla(in_axes):
    arguments = [
        array if axis is None else np.stack([array, array[::-1] + 1], axis)
        for array, axis in zip((INPUT, KERNEL), in_axes, strict=True)
    ]

    def compute_mapped_gradients(convolve):
        value_and_grad = jax.value_and_grad(lambda x, kernel: jnp.sin(convolve(x, kernel)).sum(), (0, 1))
        return jax.tree.leaves(jax.jit(jax.vmap(value_and_grad, in_axes))(*arguments))

    assert_all_close(compute_mapped_gradients(depthwise_conv), compute_mapped_gradients(reference_conv))


def test_depthwise_conv2d_forward_mode_and_second_derivatives_match_xla():
    @functools.partial(jax.jit, static_argnums=0)
    def compute_derivatives(convolve, primals, tangents):
        gradient = jax.grad(lambda x, kernel: jnp.sin(convolve(x, kernel)).sum(), (0, 1))
        penalty_gradient = jax.grad(lambda *arrays: sum((leaf**2).sum() for leaf in gradient(*arrays)), (0, 1))
        return jax.tree.leaves(
            [jax.jvp(convolve, primals, tangents), jax.jvp(gradient, primals, tangents), penalty_gradient(*primals)]
        )

    arguments = (INPUT, KERNEL), (INPUT[::-1], KERNEL[::-1])
    assert_all_close(compute_derivatives(depthwise_conv, *arguments), compute_derivatives(reference_conv, *arguments))


def test_depthwise_conv2d_wrong_kernel_shape_raises():
    with pytest.raises(ValueError, match=r"kernel must be \[height, width, 1, channels\]"):
        depthwise_conv(INPUT, sample_normal(3, 3, 3, 1))
