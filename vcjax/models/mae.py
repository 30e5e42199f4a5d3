"""Masked autoencoder (He et al., 2022), which pre-fine-tunes the ViT backbone of MSPTF."""

import functools
import math

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vcjax.layers import Dense, EncoderBlock, LayerNorm, initializers
from vcjax.models.base import Model
from vcjax.models.vit import ViT
from vcjax.ops.precision import upcast

MASK_RATIO = 0.75
"""Fraction of the patches that are hidden from the encoder in training."""
_DECODER_HEAD_WIDTH = 32
_XavierDense = functools.partial(Dense, kernel_init=nn.initializers.xavier_uniform(), bias_init=nn.initializers.zeros)


def make_sincos_position_embeddings(rows: int, columns: int, width: int) -> np.ndarray:
    """Compute fixed two-dimensional sine-cosine position embeddings.

    Args:
        rows: Number of rows of patches.
        columns: Number of columns of patches.
        width: Number of features per token, a multiple of 4.

    Returns:
        A `[1 + rows * columns, width]` array. The first row, for the class token, is zero. Every other row has the
        sines and cosines of the patch's column index, followed by those of its row index.
    """
    coordinates = np.indices((rows, columns)).reshape(2, -1, 1)[::-1]
    angles = coordinates / 10000 ** np.linspace(0, 1, width // 4, endpoint=False)
    table = einops.rearrange([np.sin(angles), np.cos(angles)], "wave coord patch freq -> patch (coord wave freq)")
    return np.pad(table, ((1, 0), (0, 0)))


class MAE(Model):
    """Masked autoencoder: a ViT encodes a subset of the patches, and a small decoder predicts the pixels of all.

    Attributes:
        encoder: The ViT. It keeps its learned position embeddings, since those are pretrained.
        decoder_depth: Number of decoder blocks. Their width is two thirds of the encoder's, such as 512 for ViT-B.
    """

    encoder: ViT = ViT()
    decoder_depth: int = 8

    @nn.nowrap
    def patchify(self, images: jax.Array) -> jax.Array:
        """Split images into flattened patches, which is the format of the model's predictions.

        Args:
            images: `[batch, height, width, 3]` images.

        Returns:
            `[batch, patches, patch_size * patch_size * 3]` pixel values.

        Raises:
            ValueError: If the images do not divide into at least four whole patches.
        """
        patch_size = self.encoder.patch_size
        height, width = images.shape[1:3]
        if height % patch_size or width % patch_size or height * width < 4 * patch_size**2:
            raise ValueError(
                f"MAE requires images that divide into at least 4 whole {patch_size}-pixel patches; "
                f"got {height}x{width}."
            )
        return einops.rearrange(images, "n (h i) (w j) c -> n (h w) (i j c)", i=patch_size, j=patch_size)

    @nn.compact
    def __call__(self, images: jax.Array, visible: jax.Array | None = None, *, train: bool = False) -> jax.Array:
        """Predict the pixels of every patch from the visible patches.

        Args:
            images: `[batch, height, width, 3]` normalized images.
            visible: `[batch, count]` indices of the patches that the encoder receives. Defaults to all patches.
            train: Whether to run in training mode.

        Returns:
            The prediction of `patchify(images)`, in at least float32.
        """
        batch_size, patch_count, values_per_patch = self.patchify(self._validate_images(images)).shape
        if visible is None:
            visible = jnp.tile(jnp.arange(patch_count), (batch_size, 1))
        heads = math.ceil(2 * self.encoder.width / (3 * _DECODER_HEAD_WIDTH))
        width = heads * _DECODER_HEAD_WIDTH
        encoded = _XavierDense(width, name="embed")(self.encoder.encode_visible(images, visible, train=train))

        mask_token = self.param("mask_token", initializers.transformer_normal, (width,))
        tokens = jnp.tile(mask_token, (batch_size, 1 + patch_count, 1))
        token_indices = jnp.pad(visible + 1, ((0, 0), (1, 0)))
        tokens = tokens.astype(encoded.dtype)
        tokens = tokens.at[jnp.arange(batch_size)[:, None], token_indices].set(encoded, unique_indices=True)
        rows, columns = (side // self.encoder.patch_size for side in images.shape[1:3])
        tokens += make_sincos_position_embeddings(rows, columns, width).astype(tokens.dtype)

        for index in range(self.decoder_depth):
            tokens, _ = EncoderBlock(heads, name=f"blocks_{index}")(tokens, train=train)
        return upcast(_XavierDense(values_per_patch, name="pixels")(LayerNorm(name="norm")(tokens[:, 1:])))
