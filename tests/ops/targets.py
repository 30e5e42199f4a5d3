"""Dispatch targets that run the GPU implementations on the CPU, and a comparison with the reference ops."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from tests.helpers import compute_value_and_gradients, sample_normal
from tests.ops.references import assert_all_close
from vcjax.ops import dispatch

GPU = dispatch.Target("gpu")
AMPERE_GPU = dispatch.Target("gpu", compute_capability=8.0)


def assert_matches_on_gpu(function, reference, *arrays, tolerance=1e-5, target=GPU):
    """Compare values and gradients. `reference` runs in float32 with the reference ops."""
    with dispatch.use_target(target):
        actual = jax.jit(functools.partial(compute_value_and_gradients, function))(*arrays)
    with dispatch.use_reference_ops():
        upcast_arrays = [array.astype(np.float32) for array in arrays]
        expected = jax.jit(functools.partial(compute_value_and_gradients, reference))(*upcast_arrays)
    assert_all_close(actual, expected, tolerance)


def sample_bfloat16(*shape, seed=0, mean=0):
    return (sample_normal(*shape, seed=seed) + mean).astype(jnp.bfloat16)
