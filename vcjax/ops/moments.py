"""Statistics computed from raw moments."""

import jax
import jax.numpy as jnp


def compute_variance(mean: jax.Array, mean_square: jax.Array) -> jax.Array:
    """Compute the biased variance from two moments that a single pass over the data provides.

    Intended for float32 moments of 16-bit data, where the cancellation error is below the data's rounding error.

    Args:
        mean: Mean of the values.
        mean_square: Mean of the squared values.

    Returns:
        The variance, clamped to be non-negative.
    """
    return jnp.maximum(mean_square - jnp.square(mean), 0)
