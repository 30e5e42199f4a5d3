"""CSWin Transformer (Dong et al., 2022)."""

import math

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from pydantic import PositiveInt

from vcjax import ops
from vcjax.layers import Conv, DepthwiseConv, LayerNorm
from vcjax.layers.dense import make_transformer_dense
from vcjax.layers.dropout import compute_drop_path_rates
from vcjax.layers.transformer import TransformerBlock, split_heads
from vcjax.models.base import Features, check_min_size
from vcjax.models.classifier import TRANSFORMER_HEAD_INIT, Classifier
from vcjax.preprocessing import Preprocessing, Size

_EPSILON = 1e-5


class CrossShapedAttention(nn.Module):
    """Cross-shaped window attention (Eqs. 1 and 2) on `[batch, rows, columns, width]`.

    Half of the heads attend within vertical stripes and half within horizontal stripes. The position encoding is a
    depthwise convolution of the values within each stripe (Eq. 5).

    Attributes:
        heads: Number of attention heads.
        stripe: Width of a stripe in pixels, or None to attend over the whole feature map.
    """

    heads: int
    stripe: int | None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        _, rows, columns, width = x.shape
        if self.stripe is None:
            windows = [(rows, columns)]
        else:
            windows = [(rows, min(self.stripe, columns)), (min(self.stripe, rows), columns)]
        group_count = len(windows)
        if self.heads % group_count:
            raise ValueError(f"Attention within stripes requires an even number of heads; got heads={self.heads}.")
        qkv = jnp.split(make_transformer_dense(3 * width, "qkv")(x), 3 * group_count, axis=-1)
        attended = [
            self._attend_within_windows(qkv[group::group_count], window, self.heads // group_count, f"position{group}")
            for group, window in enumerate(windows)
        ]
        return make_transformer_dense(width, "proj")(jnp.concatenate(attended, axis=-1))

    @nn.nowrap
    def _attend_within_windows(self, qkv: list[jax.Array], window: Size, heads: int, position_name: str) -> jax.Array:
        batch_size, rows, columns, _ = qkv[0].shape
        window_counts = {"r": math.ceil(rows / window[0]), "c": math.ceil(columns / window[1])}

        def partition_windows(x: jax.Array) -> jax.Array:
            return einops.rearrange(ops.pad_to_multiple(x, window), "b (r i) (c j) d -> (b r c) i j d", **window_counts)

        query, key, value = map(partition_windows, qkv)
        padding_bias = None
        if rows % window[0] or columns % window[1]:
            valid = partition_windows(jnp.ones((1, rows, columns, 1), bool))
            padding_bias = jnp.where(valid.reshape(len(valid), 1, 1, -1), 0, -np.inf)
        query_heads, key_heads, value_heads = (split_heads(x, heads)[0] for x in (query, key, value))
        attended = ops.attention(query_heads, key_heads, value_heads, padding_bias).reshape(value.shape)
        attended += DepthwiseConv(3, use_bias=True, name=position_name)(value)
        attended = einops.rearrange(attended, "(b r c) i j d -> b (r i) (c j) d", b=batch_size, **window_counts)
        return attended[:, :rows, :columns]


class _CSWinBlock(TransformerBlock):
    stripe: int | None = None

    def _attend(self, x: jax.Array) -> jax.Array:
        return CrossShapedAttention(self.heads, self.stripe, name="attn")(x)


class CSWin(Classifier):
    """CSWin Transformer, whose heads attend within vertical and horizontal stripes. It accepts any image size.

    `features` returns `stage1` to `stage4` (strides 4 to 32), `normed` (`stage4` after the final norm), `embedding`
    and `logits`.

    Attributes:
        width: Number of channels of the first stage. Each later stage doubles it.
        depths: Number of blocks in each stage.
        heads: Number of attention heads in the first stage. Each later stage doubles it.
        stripes: Stripe width in each of the first three stages. The last stage attends over its whole feature map.
        dropout: Dropout rate on the embedding.
        drop_path: Stochastic depth rate of the last block. The rate increases linearly from 0 at the first block.
    """

    preprocessing: Preprocessing = Preprocessing(crop_fraction=0.9)
    width: int = 64
    depths: tuple[int, int, int, int] = (1, 2, 21, 1)
    heads: int = 2
    stripes: tuple[PositiveInt, PositiveInt, PositiveInt] = (1, 2, 7)
    dropout: float = 0.0
    drop_path: float = 0.1

    @nn.compact
    def maps(self, images: jax.Array, *, train: bool = False) -> list[jax.Array]:
        """Return the output of each stage after a LayerNorm."""
        return self._normalize_feature_maps(self._apply_stages(images, {}, train), _EPSILON)

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        features: Features = {}
        x = self._apply_stages(images, features, train)[-1]
        x = self._record_feature(features, "normed", LayerNorm(_EPSILON, name="norm")(x))
        return features | self._pool_and_classify(x, self.dropout, train, **TRANSFORMER_HEAD_INIT)

    @nn.nowrap
    def _apply_stages(self, x: jax.Array, features: Features, train: bool) -> list[jax.Array]:
        check_min_size(x, 3)
        stage_outputs = []
        for stage, rates in enumerate(compute_drop_path_rates(self.drop_path, self.depths), 1):
            width, heads = self.width * 2 ** (stage - 1), self.heads * 2 ** (stage - 1)
            kernel_size, stride, padding = (7, 4, 2) if stage == 1 else (3, 2, 1)
            x = Conv(width, kernel_size, stride, padding, use_bias=True, name=f"embed{stage}")(x)
            x = LayerNorm(_EPSILON, name=f"embed_norm{stage}")(x)
            stripe = (*self.stripes, None)[stage - 1]
            for index, rate in enumerate(rates):
                block = _CSWinBlock(
                    heads, drop_path=rate, epsilon=_EPSILON, stripe=stripe, name=f"stage{stage}_{index}"
                )
                x = block(x, train=train)
            x = self._record_feature(features, f"stage{stage}", x)
            stage_outputs.append(x)
        return stage_outputs
