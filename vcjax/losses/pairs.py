"""Pairwise similarities for metric learning losses."""

import jax
import jax.numpy as jnp

from vcjax import ops


def l2_normalize(x: jax.Array) -> jax.Array:
    """Scale vectors to unit L2 norm.

    Args:
        x: `[..., width]`.

    Returns:
        An array with the shape of `x`. Zero vectors remain zero.
    """
    # Clamp before taking the square root, whose gradient is infinite at 0.
    return x * jax.lax.rsqrt(jnp.maximum(jnp.square(x).sum(-1, keepdims=True), 1e-24))


def compute_pairwise_cosines_and_matches(embeddings: jax.Array, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Compare all pairs of examples in the global batch.

    Args:
        embeddings: `[batch, width]`.
        labels: `[batch]` integers.

    Returns:
        The cosine similarities and the mask of pairs with equal labels, both `[global_batch, global_batch]`.
    """
    normalized = ops.gather_batch(l2_normalize(embeddings))
    labels = ops.gather_batch(labels)
    return jnp.matmul(normalized, normalized.T, precision="highest"), labels[:, None] == labels
