"""The softmax and value product of attention, with deferred normalization."""

import jax
import jax.numpy as jnp
from jax import lax

from vcjax.ops.cpu.exponential import exp


def softmax_matmul(scores: jax.Array, value: jax.Array) -> jax.Array:
    """Compute `softmax(scores) @ value` for every head.

    Normalizing the output instead of the attention matrix saves two passes over that matrix in both the forward and
    the backward pass.

    Args:
        scores: `[batch, heads, queries, keys]`, in at least float32.
        value: `[batch, keys, heads, value_width]`.

    Returns:
        `[batch, queries, heads, value_width]`, in the dtype of `value`.
    """
    weights = exp(scores - lax.stop_gradient(scores).max(-1, keepdims=True))
    output = jnp.einsum("bhqk,bkhd->bhqd", weights.astype(value.dtype), value, preferred_element_type=weights.dtype)
    return (output / weights.sum(-1, keepdims=True)).swapaxes(1, 2).astype(value.dtype)
