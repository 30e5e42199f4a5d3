"""The self-supervised losses of MSPTF's pre-fine-tuning."""

import jax
import jax.numpy as jnp

from vcjax.losses.pairs import l2_normalize


def mae_loss(predicted: jax.Array, patches: jax.Array, masked: jax.Array) -> jax.Array:
    """Compute the reconstruction loss of a masked autoencoder (MSPTF Eq. 1).

    Args:
        predicted: Reconstructed patches, `[batch, patches, values]`.
        patches: Target patches, `[batch, patches, values]`.
        masked: `[batch, patches]`, true for the patches that were hidden from the encoder.

    Returns:
        The mean squared error over the masked patches, a scalar.
    """
    return jnp.where(masked, jnp.square(predicted - patches).mean(-1), 0).sum() / masked.sum()


def moby_loss(queries: jax.Array, keys: jax.Array, queue: jax.Array, temperature: float = 0.2) -> jax.Array:
    """Compute one direction of MoBY's InfoNCE loss (MSPTF Eq. 2).

    It is the cross-entropy of classifying each query's matching key against the negatives in the queue.

    Args:
        queries: Embeddings of one view, `[batch, width]`.
        keys: Embeddings of the other view, `[batch, width]`. No gradient flows to them.
        queue: L2-normalized negatives, `[negatives, width]`.
        temperature: Divisor of the cosine similarities.

    Returns:
        The mean loss over the batch, a scalar.
    """
    queries, keys = l2_normalize(queries), jax.lax.stop_gradient(l2_normalize(keys))
    positive_cosines = (queries * keys).sum(-1, keepdims=True)
    negative_cosines = jnp.matmul(queries, queue.T, precision="highest")
    logits = jnp.concatenate([positive_cosines, negative_cosines], axis=-1) / temperature
    return -jax.nn.log_softmax(logits)[:, 0].mean()
