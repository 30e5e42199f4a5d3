"""Vision Transformer (Dosovitskiy et al., 2021), following timm's implementation."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax.layers import EncoderBlock, LayerNorm, PatchEmbedding, SimplePyramid, WindowBlock
from vcjax.layers.dropout import compute_drop_path_rates
from vcjax.models.base import Features, check_min_size
from vcjax.models.classifier import TRANSFORMER_HEAD_INIT, Classifier
from vcjax.ops.hints import can_skip_unused_tokens
from vcjax.ops.precision import upcast
from vcjax.preprocessing import Preprocessing, Size

VIT_PREPROCESSING = Preprocessing(crop_fraction=0.9, mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))


class ViT(Classifier):
    """Vision Transformer. It accepts any image size, and stores its position embeddings for `preprocessing.size`.

    `features` returns the tokens after the patch embedding (`stem`) and after each block (`block1`, ...), the input of
    each block's attention (`normed1`, ...), the class token's attention weights (`attention1`, ..., of shape
    `[batch, heads, tokens]`), `embedding` and `logits`.

    Attributes:
        width: Number of features per token.
        depth: Number of encoder blocks.
        heads: Number of attention heads per block.
        patch_size: Side length of a patch, in pixels.
        dropout: Dropout rate inside the blocks and on the embedding.
        drop_path: Stochastic depth rate of the last block. The rate increases linearly from 0 at the first block.
        window: Side length of the attention windows that two of every three blocks use in a detector's backbone.
        layer_scale: Initial value of the LayerScale gains, as in DINOv2, or None for no LayerScale.
    """

    preprocessing: Preprocessing = VIT_PREPROCESSING
    width: int = 768
    depth: int = 12
    heads: int = 12
    patch_size: int = 16
    dropout: float = 0.0
    drop_path: float = 0.0
    window: int = 14
    layer_scale: float | None = None

    @property
    def grid(self) -> Size:
        """The (rows, columns) of patches at `preprocessing.size`."""
        height, width = self.preprocessing.size
        return height // self.patch_size, width // self.patch_size

    @nn.nowrap
    def map_names(self, features: Features) -> list[str]:
        """List the stem and the attention inputs.

        Block outputs are not listed: before a LayerNorm, a token is orthogonal to its gradient, which breaks Grad-CAM.
        """
        return ["stem", *(f"normed{block}" for block in range(1, self.depth + 1))]

    @nn.nowrap
    def as_map(self, feature: jax.Array, image_size: Size) -> jax.Array:
        """Drop the class token and reshape the patch tokens to `[batch, rows, columns, width]`."""
        if feature.ndim == 4:
            return feature
        rows, columns = (side // self.patch_size for side in image_size)
        return feature[:, 1:].reshape(feature.shape[0], rows, columns, -1)

    @nn.compact
    def maps(self, images: jax.Array, *, train: bool = False) -> list[jax.Array]:
        """Compute ViTDet's simple feature pyramid (Li et al., 2022) from the last block, without a class token."""
        x = self.as_map(self._embed_patches(images, {}), (images.shape[1], images.shape[2]))
        for index in range(self.depth):
            window = self.window if index % 3 < 2 else None
            x = WindowBlock(window=window, **self._get_block_options(index))(x, train=train)
        return SimplePyramid(name="pyramid")(LayerNorm(name="norm")(x))

    @nn.compact
    def encode_visible(self, images: jax.Array, visible: jax.Array, *, train: bool = False) -> jax.Array:
        """Encode a subset of the patches, as a masked autoencoder does.

        Args:
            images: `[batch, height, width, 3]` normalized images.
            visible: `[batch, count]` indices of the patches to encode, in row-major order.
            train: Whether to run in training mode.

        Returns:
            `[batch, 1 + count, width]` tokens after the final LayerNorm, with the class token first.
        """
        token_indices = jnp.pad(visible + 1, ((0, 0), (1, 0)))
        tokens = jnp.take_along_axis(self._embed_patches(images, {}), token_indices[..., None], axis=1)
        return LayerNorm(name="norm")(self._apply_blocks(tokens, range(self.depth), {}, train))

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        features: Features = {}
        tokens = self._embed_patches(images, features)
        embedding = self._encode_class_token(tokens, range(self.depth), features, train)
        return features | self._classify(embedding, self.dropout, train, **TRANSFORMER_HEAD_INIT)

    def _embed_patches(self, images: jax.Array, features: Features) -> jax.Array:
        check_min_size(images, self.patch_size)
        if self.width % self.heads:
            raise ValueError(f"width must be divisible by heads; got width={self.width}, heads={self.heads}.")
        tokens = PatchEmbedding(self.width, self.patch_size, self.grid, name="embed")(images)
        return self._record_feature(features, "stem", tokens)

    def _apply_blocks(
        self, tokens: jax.Array, indices: range, features: Features, train: bool, class_token_only: bool = False
    ) -> jax.Array:
        """Apply the encoder blocks at `indices`.

        With `class_token_only`, the last block is applied a second time, for the class token alone, and that token is
        returned. Under `jit`, the first application is dead code unless its features are used.
        """
        for index in indices:
            block = EncoderBlock(**self._get_block_options(index))
            record_normed = functools.partial(self._record_feature, features, f"normed{index + 1}")
            block_input = tokens
            tokens, features[f"attention{index + 1}"] = block(block_input, train=train, tap=record_normed)
            tokens = self._record_feature(features, f"block{index + 1}", tokens)
        if class_token_only:
            tokens, _ = block(block_input, train=train, tap=record_normed, first_only=True)
        return tokens

    def _encode_class_token(self, tokens: jax.Array, indices: range, features: Features, train: bool) -> jax.Array:
        """Apply the encoder blocks at `indices`, and return the normalized class token."""
        # A second application of a stochastic block would draw different dropout masks.
        is_stochastic = train and (self.dropout or self.drop_path)
        class_token_only = bool(indices) and not is_stochastic and can_skip_unused_tokens()
        tokens = self._apply_blocks(tokens, indices, features, train, class_token_only)
        return LayerNorm(name="norm")(upcast(tokens[:, 0]))

    @nn.nowrap
    def _get_block_options(self, index: int) -> dict[str, Any]:
        (rates,) = compute_drop_path_rates(self.drop_path, [self.depth])
        return {
            "heads": self.heads,
            "dropout": self.dropout,
            "drop_path": rates[index],
            "layer_scale": self.layer_scale,
            "name": f"blocks_{index}",
        }
