"""Patch embedding, which converts images to transformer tokens."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax.layers import initializers
from vcjax.layers.conv import Conv
from vcjax.layers.positions import resample_grid
from vcjax.preprocessing import Size


def resample_position_embeddings(embeddings: jax.Array, source_grid: Size, target_grid: Size) -> jax.Array:
    """Resize position embeddings to another patch grid, as timm does.

    Args:
        embeddings: `[1, 1 + patches, width]`, with the class token first.
        source_grid: The `(rows, columns)` of the patches in `embeddings`.
        target_grid: The `(rows, columns)` of the result.

    Returns:
        `[1, 1 + target_patches, width]`, with the class token's embedding unchanged.
    """
    if source_grid == target_grid:
        return embeddings
    width = embeddings.shape[-1]
    grid = resample_grid(embeddings[:, 1:].reshape(*source_grid, width), target_grid)
    return jnp.concatenate([embeddings[:, :1], grid.reshape(1, -1, width)], axis=1)


class PatchEmbedding(nn.Module):
    """Embedding of `[batch, height, width, channels]` images as `[batch, 1 + patches, features]` (IND-ViT Eq. 1).

    The class token comes first. Pixels beyond the last complete patch are ignored.

    Attributes:
        features: Width of a token.
        patch_size: Side length of a patch, in pixels.
        grid: The `(rows, columns)` of the stored position embeddings, which are resampled for other image sizes.
        token_deviation: Standard deviation of the class token's initializer.
    """

    features: int
    patch_size: int
    grid: Size
    token_deviation: float = 1e-6

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        patches = Conv(self.features, self.patch_size, self.patch_size, padding=0, use_bias=True, name="proj")(images)
        batch_size, rows, columns, width = patches.shape
        token_count = 1 + self.grid[0] * self.grid[1]
        class_token = self.param("cls_token", nn.initializers.normal(self.token_deviation), (1, 1, width))
        positions = self.param("pos_embed", initializers.transformer_normal, (1, token_count, width))
        class_tokens = jnp.broadcast_to(class_token, (batch_size, 1, width))
        tokens = jnp.concatenate([class_tokens, patches.reshape(batch_size, -1, width)], axis=1)
        return (tokens + resample_position_embeddings(positions, self.grid, (rows, columns))).astype(images.dtype)
