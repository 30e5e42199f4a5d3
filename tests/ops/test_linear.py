"""Tests of `matmul`. Its kernel has fewer outputs than inputs here, which selects the custom CPU gradient."""

import jax
import jax.numpy as jnp

from tests.helpers import compute_relative_error, compute_value_and_gradients, sample_normal
from tests.ops.references import assert_all_close
from vcjax import ops

INPUT = sample_normal(3, 5, 8)
KERNELS = sample_normal(2, 8, 4, seed=1)


def test_matmul_under_vmap_gradients_match_jax():
    actual = compute_value_and_gradients(jax.vmap(ops.matmul, (None, 0)), INPUT, KERNELS)
    expected = compute_value_and_gradients(jax.vmap(jnp.matmul, (None, 0)), INPUT, KERNELS)
    assert_all_close(actual, expected)


def test_matmul_hessian_matches_jax():
    def compute_hessian(matmul):
        return jax.jit(jax.hessian(lambda kernel: jnp.sin(matmul(INPUT, kernel)).sum()))(KERNELS[0])

    assert compute_relative_error(compute_hessian(ops.matmul), compute_hessian(jnp.matmul)) < 1e-5
