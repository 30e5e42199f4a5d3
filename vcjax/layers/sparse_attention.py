"""IND-ViT's selection of discriminative patches."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax.layers.dense import Dense


class SparseAttention(nn.Module):
    """Selection of the class token and of the patch that each head attends to most (IND-ViT Eqs. 11 to 14)."""

    @nn.compact
    def __call__(self, tokens: jax.Array, class_attention: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Select one patch per head.

        Args:
            tokens: `[batch, 1 + patches, width]`.
            class_attention: The class token's attention in the earlier layers, `[batch, layers, heads, 1 + patches]`.

        Returns:
            The selected tokens `[batch, 1 + heads, width]`, the index of each head's patch `[batch, heads]`, and the
            layer weights `[batch, layers]`.
        """
        patch_attention = class_attention[..., 1:]
        layer_count = patch_attention.shape[1]
        # The mean of a full attention matrix is always 1 / tokens, so describe a layer by its attention to patches.
        descriptor = patch_attention.sum(-1).mean(-1)
        hidden = nn.relu(Dense(layer_count, name="fc1")(descriptor))
        layer_weights = nn.softmax(Dense(layer_count, name="fc2")(hidden))
        scores = (layer_weights[:, :, None, None] * patch_attention).sum(1)  # Eq. 13
        patch_indices = scores.argmax(-1)
        # Argmax has no gradient, so use a straight-through estimator with the gradient of the normalized scores.
        probabilities = scores / (scores.sum(-1, keepdims=True) + 1e-12)
        one_hot = jax.nn.one_hot(patch_indices, scores.shape[-1])
        selection = one_hot + (probabilities - jax.lax.stop_gradient(probabilities))
        selected = selection.astype(tokens.dtype) @ tokens[:, 1:]
        return jnp.concatenate([tokens[:, :1], selected], axis=1), patch_indices, layer_weights  # Eq. 14
