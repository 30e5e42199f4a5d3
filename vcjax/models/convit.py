"""ConViT (d'Ascoli et al., 2021), following timm's implementation."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vcjax import ops
from vcjax.layers import Conv, Dense, EncoderBlock, LayerNorm, initializers
from vcjax.layers.dense import make_transformer_dense
from vcjax.layers.dropout import compute_drop_path_rates
from vcjax.layers.positions import compute_relative_offsets, resample_grid
from vcjax.layers.transformer import TransformerBlock, split_heads
from vcjax.models.base import Features, check_min_size
from vcjax.models.classifier import TRANSFORMER_HEAD_INIT, Classifier
from vcjax.ops.precision import get_accumulation_dtype, upcast
from vcjax.preprocessing import Size

_PATCH_SIZE = 16


def _init_identity(key: jax.Array, shape: Any, dtype: Any = None, out_sharding: Any = None) -> jax.Array:
    return jnp.eye(shape[0], dtype="float32")


def _init_convolutional(key: jax.Array, shape: Any, dtype: Any = None, out_sharding: Any = None) -> jax.Array:
    """Center each head's positional attention on one offset of a square kernel around the query (Eq. 5)."""
    kernel_size = math.isqrt(shape[1])
    x_offsets, y_offsets = np.indices((kernel_size, kernel_size)).reshape(2, -1) - (kernel_size - 1) / 2
    weights = np.stack([2 * x_offsets, 2 * y_offsets, -np.ones(kernel_size**2)]).astype("float32")
    return initializers.transformer_normal(key, shape, "float32").at[:, : kernel_size**2].set(weights)


def _compute_grid_size(image_size: Size) -> Size:
    return image_size[0] // _PATCH_SIZE, image_size[1] // _PATCH_SIZE


class GatedPositionalAttention(nn.Module):
    """Gated positional self-attention (Eq. 7) on `[batch, rows, columns, width]`.

    Each head interpolates between content attention and positional attention with a learned gate.

    Attributes:
        heads: Number of attention heads.
    """

    heads: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        batch_size, rows, columns, width = x.shape
        query, key = split_heads(make_transformer_dense(2 * width, "qk", use_bias=False)(x), self.heads, 2)
        (value,) = split_heads(Dense(width, _init_identity, use_bias=False, name="v")(x), self.heads)
        score_offsets = Dense(self.heads, _init_convolutional, nn.initializers.zeros, name="pos_proj")

        def compute_axis_weights(length: int, offset_channel: int) -> jax.Array:
            """Return the `[queries, keys, heads]` positional attention along one axis."""
            offsets = compute_relative_offsets(length)
            encodings = np.zeros((length, length, 3))  # The channels are the x offset, y offset and squared distance.
            encodings[..., offset_channel] = -offsets
            encodings[..., 2] = offsets**2
            scores = score_offsets(jnp.asarray(encodings, get_accumulation_dtype(x)))
            return jax.nn.softmax(scores, axis=1).astype(x.dtype)

        # The score of an offset is a row term plus a column term, so the softmax factorizes into one per axis.
        positional = value.reshape(batch_size, rows, columns, self.heads, -1)
        positional = jnp.einsum("qkh,brkhd->brqhd", compute_axis_weights(columns, 0), positional)
        positional = jnp.einsum("qkh,bkchd->bqchd", compute_axis_weights(rows, 1), positional).reshape(value.shape)
        gate = jax.nn.sigmoid(self.param("gating_param", nn.initializers.ones, (self.heads,)))[:, None]
        attended = ((1 - gate) * ops.attention(query, key, value) + gate * positional).astype(x.dtype)
        return make_transformer_dense(width, "proj")(attended.reshape(x.shape))


class _GatedPositionalBlock(TransformerBlock):
    def _attend(self, x: jax.Array) -> jax.Array:
        return GatedPositionalAttention(self.heads, name="attn")(x)


class ConViT(Classifier):
    """ConViT: a ViT whose first blocks are initialized to act as convolutions.

    It accepts any image size, and stores its position embeddings for `preprocessing.size`. `features` returns `stem`,
    `block1`, `block2` and so on, `embedding` and `logits`. The first `local_depth` blocks return feature maps. Later
    blocks return tokens, including the class token, and also record their attention input (`normed11`, ...).

    Attributes:
        heads: Number of attention heads per block.
        head_width: Number of features per head.
        depth: Total number of blocks.
        local_depth: Number of initial blocks that have gated positional attention and no class token.
        dropout: Dropout rate on the embedding.
        drop_path: Stochastic depth rate of the last block. The rate increases linearly from 0 at the first block.
    """

    heads: int = 9
    head_width: int = 48
    depth: int = 12
    local_depth: int = 10
    dropout: float = 0.0
    drop_path: float = 0.0

    @nn.nowrap
    def map_names(self, features: Features) -> list[str]:
        """List the feature maps, followed by the attention inputs of the blocks that have a class token."""
        return super().map_names(features) + [f"normed{index + 1}" for index in range(self.local_depth, self.depth)]

    @nn.nowrap
    def as_map(self, feature: jax.Array, image_size: Size) -> jax.Array:
        """Drop any class token and reshape the patch tokens to `[batch, rows, columns, width]`."""
        if feature.ndim == 4:
            return feature
        return feature[:, 1:].reshape(feature.shape[0], *_compute_grid_size(image_size), -1)

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        check_min_size(images, _PATCH_SIZE)
        if not 0 <= self.local_depth < self.depth:
            raise ValueError(
                f"local_depth must be from 0 to {self.depth - 1}, so that at least one block has the class token; "
                f"got {self.local_depth}."
            )
        features: Features = {}
        batch_size = images.shape[0]
        width = self.heads * self.head_width
        (rates,) = compute_drop_path_rates(self.drop_path, [self.depth])

        x = Conv(width, _PATCH_SIZE, _PATCH_SIZE, padding=0, use_bias=True, name="embed")(images)
        stored_grid = _compute_grid_size(self.preprocessing.size)
        positions = self.param("pos_embed", initializers.transformer_normal, (*stored_grid, width))
        x = (x + resample_grid(positions, (x.shape[1], x.shape[2]))).astype(x.dtype)
        x = self._record_feature(features, "stem", x)
        for index in range(self.local_depth):
            x = _GatedPositionalBlock(self.heads, drop_path=rates[index], name=f"blocks_{index}")(x, train=train)
            x = self._record_feature(features, f"block{index + 1}", x)

        class_token = self.param("cls_token", initializers.transformer_normal, (1, 1, width))
        x = x.reshape(batch_size, -1, width)
        x = jnp.concatenate([jnp.broadcast_to(class_token, (batch_size, 1, width)).astype(x.dtype), x], axis=1)
        for index in range(self.local_depth, self.depth):
            block = EncoderBlock(self.heads, drop_path=rates[index], qkv_bias=False, name=f"blocks_{index}")
            x, _ = block(x, train=train, tap=functools.partial(self._record_feature, features, f"normed{index + 1}"))
            x = self._record_feature(features, f"block{index + 1}", x)
        embedding = LayerNorm(name="norm")(upcast(x[:, 0]))
        return features | self._classify(embedding, self.dropout, train, **TRANSFORMER_HEAD_INIT)
