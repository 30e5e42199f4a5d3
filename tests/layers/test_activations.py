"""Tests of the activation functions against SciPy and JAX."""

import functools

import jax
import numpy as np
import pytest
import scipy.special

from vcjax.layers.activations import gelu, silu


def test_gelu_matches_gaussian_cdf():
    x = np.linspace(-6, 6, 101, dtype=np.float32)
    np.testing.assert_allclose(jax.jit(gelu)(x), x * scipy.special.ndtr(x), atol=1e-6)


@pytest.mark.codegen
@pytest.mark.parametrize(
    ("activation", "reference"),
    [(silu, jax.nn.silu), (gelu, functools.partial(jax.nn.gelu, approximate=False))],
    ids=["silu", "gelu"],
)
def test_activation_value_and_gradient_match_float64(activation, reference):
    x = np.concatenate([np.linspace(-12, 12, 2001), [-1e20, -200, 200, 1e20]]).astype(np.float32)
    actual = jax.jit(jax.vmap(jax.value_and_grad(activation)))(x)
    with jax.enable_x64():
        expected = jax.jit(jax.vmap(jax.value_and_grad(reference)))(x.astype(np.float64))
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=2e-6)
