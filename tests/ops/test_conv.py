"""Tests of `conv2d` against NumPy and XLA's convolution, in value and gradient."""

import functools

import jax
import pytest

from tests.helpers import compute_value_and_gradients, sample_normal
from tests.ops.references import assert_all_close, compute_conv2d_and_gradients, xla_conv2d
from tests.ops.targets import GPU
from vcjax import ops
from vcjax.ops import dispatch
from vcjax.ops.cpu import winograd

WIDE_INPUT = sample_normal(2, 16, 16, 32)
WIDE_KERNEL = sample_normal(3, 3, 32, 32, seed=1)
conv3x3 = functools.partial(ops.conv2d, padding=(1, 1))


def assert_conv2d_matches_numpy(input_shape, kernel_shape, tolerance=2e-5, **options):
    x, kernel = sample_normal(*input_shape), sample_normal(*kernel_shape, seed=1)
    actual = compute_value_and_gradients(functools.partial(ops.conv2d, **options), x, kernel)
    assert_all_close(actual, compute_conv2d_and_gradients(x, kernel, **options), tolerance)


@pytest.mark.parametrize(
    ("window", "stride", "padding", "out_channels"),
    [
        pytest.param((1, 1), 1, (0, 0), 1, id="patches-1x1"),
        pytest.param((2, 2), 2, (0, 0), 5, id="patches-2x2"),
        pytest.param((3, 3), 3, (0, 0), 1, id="patches-3x3"),
        pytest.param((1, 3), 1, (0, 1), 1, id="single_output-1x3"),
        pytest.param((5, 1), 1, (0, 0), 1, id="single_output-5x1"),
        pytest.param((2, 2), 1, (1, 1), 1, id="single_output-2x2"),
        pytest.param((7, 7), 1, (3, 3), 1, id="single_output-7x7"),
        pytest.param((1, 1), 2, (0, 0), 32, id="im2col-1x1"),
        pytest.param((1, 3), 3, (0, 1), 5, id="im2col-1x3"),
        pytest.param((5, 1), 1, (2, 0), 5, id="im2col-5x1"),
        pytest.param((2, 2), 2, (1, 1), 32, id="im2col-2x2"),
        pytest.param((3, 3), 2, (1, 1), 32, id="im2col-3x3"),
        pytest.param((3, 3), 2, (0, 0), 1, id="im2col-3x3-unpadded"),
        pytest.param((7, 7), 2, (3, 3), 32, id="im2col-7x7"),
        pytest.param((3, 3), 1, (1, 1), 5, id="xla-3x3"),
        pytest.param((7, 7), 3, (0, 0), 5, id="xla-7x7"),
    ],
)
def test_conv2d_on_cpu_matches_numpy(window, stride, padding, out_channels):
    assert_conv2d_matches_numpy((2, 11, 8, 3), (*window, 3, out_channels), stride=stride, padding=padding)


@pytest.mark.parametrize(("size", "stride", "dilation"), [((7, 10), 1, 3), ((2, 3), 1, 4), ((9, 8), 2, 2)])
def test_conv2d_dilated_matches_numpy(size, stride, dilation):
    padding = (dilation, dilation)
    assert_conv2d_matches_numpy((2, *size, 3), (3, 3, 3, 4), stride=stride, padding=padding, dilation=dilation)


@pytest.mark.parametrize(("size", "stride", "out_channels"), [(3, 1, 6), (3, 1, 15), (3, 2, 6), (1, 1, 3)])
def test_conv2d_grouped_matches_numpy(size, stride, out_channels):
    padding = (size // 2, size // 2)
    assert_conv2d_matches_numpy((2, 9, 6, 12), (size, size, 4, out_channels), stride=stride, padding=padding)


@pytest.mark.parametrize(("size", "stride", "padding"), [(1, 1, 0), (1, 2, 0), (1, 1, 1), (3, 2, 1)])
def test_conv2d_on_gpu_matches_numpy(size, stride, padding):
    with dispatch.use_target(GPU):
        assert_conv2d_matches_numpy((2, 9, 8, 4), (size, size, 4, 6), 1e-5, stride=stride, padding=(padding, padding))


@pytest.mark.parametrize("size", [(1, 1), (4, 7), (13, 2), (11, 12)])
def test_winograd_any_size_matches_numpy(size):
    x, kernel = sample_normal(2, *size, 6), sample_normal(3, 3, 6, 4, seed=1)
    actual = compute_value_and_gradients(winograd.conv3x3, x, kernel)
    assert_all_close(actual, compute_conv2d_and_gradients(x, kernel))


def test_conv2d_many_channels_uses_winograd():
    assert "conv_general" not in str(jax.make_jaxpr(conv3x3)(WIDE_INPUT, WIDE_KERNEL))


def test_conv2d_winograd_forward_mode_matches_xla():
    def compute_jvp(convolve):
        jvp = jax.jit(functools.partial(jax.jvp, convolve))
        return jvp((WIDE_INPUT, WIDE_KERNEL), (WIDE_INPUT[::-1], WIDE_KERNEL[::-1]))

    assert_all_close(compute_jvp(conv3x3), compute_jvp(xla_conv2d))


def test_conv2d_winograd_under_vmap_matches_xla():
    actual = jax.jit(jax.vmap(conv3x3, (0, None)))(WIDE_INPUT[None], WIDE_KERNEL)
    assert_all_close(actual, [xla_conv2d(WIDE_INPUT, WIDE_KERNEL)])
