"""Mixed-precision casts for computations that need more than bfloat16: statistics, softmax and output heads."""

import jax
import jax.numpy as jnp


def get_accumulation_dtype(x: jax.Array) -> jnp.dtype:
    """Return the dtype of `x`, promoted to at least float32."""
    return jnp.promote_types(x.dtype, jnp.float32)


def upcast(x: jax.Array) -> jax.Array:
    """Return `x` cast to at least float32."""
    return x.astype(get_accumulation_dtype(x))


def broadcast_and_cast(x: jax.Array, operand: jax.Array) -> jax.Array:
    """Prepare a bias or a gate for an elementwise operation with `x`.

    Broadcasting before the downcast makes the gradient of `operand` accumulate in its higher precision.

    Args:
        x: Array that provides the target shape and dtype.
        operand: Array broadcastable to the shape of `x`.

    Returns:
        `operand` in the dtype of `x`. It is broadcast only if the dtypes differ.
    """
    return operand if operand.dtype == x.dtype else jnp.broadcast_to(operand, x.shape).astype(x.dtype)
