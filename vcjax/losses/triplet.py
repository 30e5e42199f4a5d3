"""The batch-hard triplet loss (Hermans et al., 2017)."""

import jax
import jax.numpy as jnp

from vcjax.losses.pairs import compute_pairwise_cosines_and_matches

_MAX_DISTANCE = 4


def triplet_loss(embeddings: jax.Array, labels: jax.Array, margin: float = 0.3) -> jax.Array:
    """Compute the triplet loss with batch-hard mining over the global batch (re-identification paper, Eq. 5).

    An anchor's loss is `max(d_positive - d_negative + margin, 0)`, for its farthest positive and its nearest negative.
    Distances are squared Euclidean distances between L2-normalized embeddings. No square root is taken, so the
    gradient is finite when two embeddings coincide.

    Args:
        embeddings: `[batch, width]`.
        labels: `[batch]` integers.
        margin: Margin in squared distance, which ranges from 0 to 4.

    Returns:
        The mean loss over the anchors that have both a positive and a negative, or 0 if there are none.
    """
    cosines, is_same_label = compute_pairwise_cosines_and_matches(embeddings, labels)
    distances = 2 - 2 * cosines
    is_positive = is_same_label & ~jnp.eye(len(is_same_label), dtype=bool)
    hardest_positive = jnp.where(is_positive, distances, 0).max(1)
    hardest_negative = jnp.where(is_same_label, _MAX_DISTANCE, distances).min(1)
    is_anchor = is_positive.any(1) & ~is_same_label.all(1)
    losses = jnp.where(is_anchor, jax.nn.relu(hardest_positive - hardest_negative + margin), 0)
    return losses.sum() / jnp.maximum(is_anchor.sum(), 1)
