"""The classification loss."""

import jax
import optax


def cross_entropy(logits: jax.Array, labels: jax.Array, smoothing: float = 0.0) -> jax.Array:
    """Compute the softmax cross-entropy with label smoothing (IND-ViT Eq. 16).

    Args:
        logits: `[batch, classes]`.
        labels: `[batch]` class indices, or `[batch, classes]` class probabilities.
        smoothing: Weight of the uniform distribution in the smoothed targets.

    Returns:
        The mean loss over the batch, a scalar.
    """
    targets = labels if labels.ndim == logits.ndim else jax.nn.one_hot(labels, logits.shape[-1])
    return optax.softmax_cross_entropy(logits, optax.smooth_labels(targets, smoothing)).mean()
