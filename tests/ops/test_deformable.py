"""Tests of deformable convolution against SciPy's interpolation, and of its dense GPU implementation."""

import functools
from unittest import mock

import jax
import numpy as np
import pytest
from scipy import ndimage

from tests.helpers import sample_normal
from tests.ops.references import xla_conv2d
from tests.ops.targets import assert_matches_on_gpu, sample_bfloat16
from vcjax import ops
from vcjax.ops.gpu import deformable as gpu_deformable


@pytest.mark.parametrize(("window", "stride", "dilation"), [((1, 1), 1, 1), ((3, 2), 2, 1), ((3, 2), 1, 2)])
def test_deformable_conv2d_matches_scipy_interpolation(window, stride, dilation):
    x, kernel = sample_normal(2, 6, 7, 3), sample_normal(*window, 3, 4, seed=1)
    options = {"stride": stride, "padding": (1, 1), "dilation": dilation}
    _, height, width, _ = jax.eval_shape(functools.partial(xla_conv2d, **options), x, kernel).shape
    example, row, column, i, j, channel = np.indices((2, height, width, *window, 3))
    convolve = jax.jit(functools.partial(ops.deformable_conv2d, **options))
    for offset_scale in (0, 0.5, 4, 1e12):
        offsets = offset_scale * sample_normal(2, height, width, *window, 2, seed=2)
        sample_rows = stride * row + dilation * i - 1 + offsets[..., :1]
        sample_columns = stride * column + dilation * j - 1 + offsets[..., 1:]
        coordinates = [example, sample_rows, sample_columns, channel]
        samples = ndimage.map_coordinates(x, coordinates, order=1, mode="grid-constant")
        actual = convolve(x, offsets.reshape(2, height, width, -1), kernel)
        np.testing.assert_allclose(actual, np.einsum("nhwijc,ijco->nhwo", samples, kernel), atol=2e-5)


def test_deformable_conv2d_wrong_offsets_shape_raises():
    x, offsets, kernel = sample_normal(2, 6, 7, 3), sample_normal(2, 4, 6, 3, 2, 2), sample_normal(3, 2, 3, 4)
    with pytest.raises(ValueError, match=r"offsets must have shape \[2, 4, 6, 12\]"):
        ops.deformable_conv2d(x, offsets, kernel)


@pytest.mark.parametrize(("size", "stride", "dilation", "offset_scale"), [(1, 1, 1, 2), (3, 1, 1, 0), (3, 2, 2, 3)])
def test_deformable_conv2d_dense_kernel_matches_gather(size, stride, dilation, offset_scale):
    padding = (dilation * (size // 2),) * 2
    convolve = functools.partial(ops.deformable_conv2d, stride=stride, padding=padding, dilation=dilation)
    x, kernel = sample_bfloat16(2, 5, 6, 16), sample_bfloat16(size, size, 16, 4, seed=2)
    offsets = offset_scale * sample_normal(2, 4 // stride + 1, 5 // stride + 1, 2 * size * size, seed=1)
    with mock.patch.object(gpu_deformable, "deformable_conv2d", wraps=gpu_deformable.deformable_conv2d) as dense_kernel:
        assert_matches_on_gpu(convolve, convolve, x, offsets, kernel, tolerance=2e-2)
    dense_kernel.assert_called_once()
