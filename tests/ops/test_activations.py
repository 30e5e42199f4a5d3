"""Tests of the CPU's polynomial approximation of the exponential."""

import jax
import numpy as np
import pytest

from tests.helpers import sample_normal
from vcjax import ops

pytestmark = pytest.mark.codegen


def test_exp_relative_error_is_within_documented_bound():
    x = np.concatenate([np.linspace(-87, 88, 200_001), sample_normal(100_000)]).astype(np.float32)
    relative_errors = np.abs(np.asarray(jax.jit(ops.exp)(x)) / np.exp(x.astype(np.float64)) - 1)
    assert (relative_errors < 2e-7 * (1 + np.abs(x))).all()


def test_exp_extreme_inputs_saturate():
    x = np.array([-np.inf, -1e30, -100, 0, 89, 1e30, np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(jax.jit(ops.exp)(x), [0, 0, 0, 1, np.inf, np.inf, np.inf, np.nan])


def test_exp_second_derivative_equals_value():
    assert float(jax.jit(jax.grad(jax.grad(ops.exp)))(np.float32(1))) == pytest.approx(np.e, rel=1e-6)
