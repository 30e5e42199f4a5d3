"""Elementwise functions whose fastest implementation depends on the platform."""

import jax
import jax.numpy as jnp

from vcjax.ops import dispatch
from vcjax.ops.cpu import exponential as cpu_exponential


def exp(x: jax.Array) -> jax.Array:
    """Compute the elementwise exponential, like `jnp.exp`.

    In float32 on a CPU, this uses a polynomial approximation that takes half the time of `jnp.exp`. Its relative
    error is below `2e-7 * (1 + abs(x))`.

    Args:
        x: Floating-point array.

    Returns:
        An array with the shape and dtype of `x`.
    """
    return cpu_exponential.exp(x) if dispatch.cpu_kernels_enabled() else jnp.exp(x)


def silu(x: jax.Array) -> jax.Array:
    """Compute `x * sigmoid(x)` in the dtype of `x`.

    For training, use `vcjax.layers.activations.silu`, which adds a memory-efficient gradient.

    Args:
        x: Floating-point array.

    Returns:
        An array with the shape and dtype of `x`.
    """
    if dispatch.reference_ops_enabled():
        return jax.nn.silu(x)
    return x / (1 + exp(-x))
