"""Tests of pooling against NumPy. The inputs are rounded so that windows contain ties."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import compute_value_and_gradients, sample_normal
from tests.ops.references import assert_all_close, compute_pool_and_gradient
from tests.ops.targets import GPU
from vcjax import ops
from vcjax.ops import dispatch

POOL_FUNCTIONS = {"max": ops.max_pool, "mean": ops.avg_pool}


def assert_pool_matches_numpy(reduction, window, stride, padding, tolerance=1e-5):
    x = np.round(sample_normal(2, 7, 8, 3))
    pool = functools.partial(POOL_FUNCTIONS[reduction], window=window, stride=stride, padding=padding)
    expected = compute_pool_and_gradient(reduction, x, window, stride, padding)
    assert_all_close(compute_value_and_gradients(pool, x), expected, tolerance)


@pytest.mark.parametrize("reduction", POOL_FUNCTIONS)
@pytest.mark.parametrize(("window", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (3, 1, 1), (3, 2, 0)])
def test_pool_on_cpu_matches_numpy(reduction, window, stride, padding):
    assert_pool_matches_numpy(reduction, window, stride, padding)


@pytest.mark.parametrize("window", [1, 2, 3])
def test_max_pool_on_gpu_matches_numpy(window):
    with dispatch.use_target(GPU):
        assert_pool_matches_numpy("max", window, window, 0)


@pytest.mark.parametrize(("window", "stride", "padding"), [(2, 2, 0), (3, 2, 1)])
def test_max_pool_reference_op_matches_numpy(window, stride, padding):
    with dispatch.use_reference_ops():
        assert_pool_matches_numpy("max", window, stride, padding)


@pytest.mark.codegen
@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_max_pool_nan_at_any_tap_propagates(platform):
    images = np.where(np.eye(4), np.nan, 1).reshape(4, 2, 2, 1)
    with dispatch.use_target(dispatch.Target(platform)):
        assert np.isnan(jax.jit(functools.partial(ops.max_pool, window=2, stride=2))(jnp.asarray(images))).all()


@pytest.mark.parametrize("axes", [(1, 2), (3,)])
def test_reduce_max_many_ties_splits_gradient_evenly(axes):
    """The spatial axes have more ties than bfloat16 can count exactly."""
    x = np.round(sample_normal(2, 23, 29, 3)).clip(None, 0)
    actual = compute_value_and_gradients(lambda x: ops.reduce_max(x, axes), x)
    expected = compute_value_and_gradients(lambda x: x.max(axes, keepdims=True), x)
    assert_all_close(actual, expected)
