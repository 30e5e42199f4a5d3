"""The contrastive loss of IND-ViT."""

import jax
import jax.numpy as jnp

from vcjax.losses.pairs import compute_pairwise_cosines_and_matches


def contrastive_loss(embeddings: jax.Array, labels: jax.Array, threshold: float = 0.4) -> jax.Array:
    """Compute the contrastive loss over all pairs of examples in the global batch (IND-ViT Eq. 17).

    A pair costs `1 - cosine` if its labels are equal, and `max(cosine - threshold, 0)` otherwise.

    Args:
        embeddings: `[batch, width]`.
        labels: `[batch]` integers.
        threshold: Cosine similarity below which a pair with different labels has zero loss.

    Returns:
        The mean loss over all pairs, a scalar.
    """
    cosines, is_same_label = compute_pairwise_cosines_and_matches(embeddings, labels)
    return jnp.where(is_same_label, 1 - cosines, jax.nn.relu(cosines - threshold)).mean()
