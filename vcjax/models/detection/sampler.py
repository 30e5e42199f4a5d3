"""Balanced random sampling of positive and negative training candidates."""

import jax
import jax.numpy as jnp
from jax import lax


def sample_candidates(
    key: jax.Array, positive: jax.Array, negative: jax.Array, count: int, max_positive_count: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Sample up to `max_positive_count` positive candidates without replacement, and fill up with negative ones.

    Args:
        key: A PRNG key.
        positive: `[candidates]` mask of the positive candidates.
        negative: `[candidates]` mask of the negative candidates.
        count: Total number of samples.
        max_positive_count: Maximum number of positive samples.

    Returns:
        Three arrays of shape `[count]`: the candidate indices with the positive ones first, whether each sample is
        positive, and whether it is valid. Samples are invalid only if there are too few candidates.
    """
    priorities = jax.random.uniform(key, positive.shape, jnp.float32)
    slots = jnp.arange(count)

    def select_indices(mask: jax.Array, limit: int) -> jax.Array:
        return lax.top_k(jnp.where(mask, priorities, -1), min(limit, len(priorities)))[1]

    positive_indices = select_indices(positive, max_positive_count)
    negative_indices = select_indices(negative, count)
    positive_count = jnp.minimum(positive.sum(), max_positive_count)
    is_positive = slots < positive_count
    indices = jnp.where(
        is_positive,
        positive_indices.take(slots, mode="clip"),
        negative_indices.take(slots - positive_count, mode="clip"),
    )
    return indices, is_positive, slots < positive_count + negative.sum()
