"""Pyramid Vision Transformer v2 (Wang et al., 2022), following timm's implementation."""

import functools
from typing import Any

import flax.linen as nn
import jax
from pydantic import PositiveInt

from vcjax import ops
from vcjax.layers import Conv, DepthwiseConv, LayerNorm, Mlp, initializers
from vcjax.layers.activations import gelu, relu
from vcjax.layers.dense import make_transformer_dense
from vcjax.layers.dropout import compute_drop_path_rates
from vcjax.layers.transformer import TransformerBlock, split_heads
from vcjax.models.base import Features, check_min_size
from vcjax.models.classifier import TRANSFORMER_HEAD_INIT, Classifier
from vcjax.preprocessing import Preprocessing

_EPSILON = 1e-5
_POOLED_SIZE = 7
_REDUCTION_RATIOS = (8, 4, 2, 1)
_Conv = functools.partial(
    Conv, use_bias=True, kernel_init=initializers.kaiming_fan_out, bias_init=nn.initializers.zeros
)


class SpatialReductionAttention(nn.Module):
    """Attention on `[batch, rows, columns, width]` whose keys and values come from a downsampled feature map.

    Attributes:
        heads: Number of attention heads.
        reduction: The downsampling factor of each side.
        linear: Whether to average-pool to 7x7 instead of downsampling by `reduction`.
    """

    heads: int
    reduction: int
    linear: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        reduced = x
        if self.linear:
            reduced = _Conv(width, name="sr")(ops.adaptive_avg_pool(x, _POOLED_SIZE))
            reduced = gelu(LayerNorm(_EPSILON, name="norm")(reduced))
        elif self.reduction > 1:
            reduced = _Conv(width, self.reduction, self.reduction, padding=0, name="sr")(x)
            reduced = LayerNorm(_EPSILON, name="norm")(reduced)
        (query,) = split_heads(make_transformer_dense(width, "q")(x), self.heads)
        key, value = split_heads(make_transformer_dense(2 * width, "kv")(reduced), self.heads, 2)
        return make_transformer_dense(width, "proj")(ops.attention(query, key, value).reshape(x.shape))


class _PVTBlock(TransformerBlock):
    """A transformer block with spatial-reduction attention, and a depthwise convolution inside its MLP."""

    reduction: int = 1
    linear: bool = False

    def _attend(self, x: jax.Array) -> jax.Array:
        return SpatialReductionAttention(self.heads, self.reduction, self.linear, name="attn")(x)

    @nn.nowrap
    def _make_mlp(self, **options: Any) -> Mlp:
        def apply_depthwise_conv(x: jax.Array) -> jax.Array:
            conv = DepthwiseConv(
                3,
                kernel_init=initializers.kaiming_fan_in,
                use_bias=True,
                bias_init=nn.initializers.zeros,
                name="dwconv",
            )
            return conv(relu(x) if self.linear else x)

        return super()._make_mlp(mixer=apply_depthwise_conv)


class PVT(Classifier):
    """Pyramid Vision Transformer v2. It accepts any image size.

    `features` returns `stage1` to `stage4` (strides 4 to 32), `embedding` and `logits`.

    Attributes:
        widths: Number of channels of each stage.
        depths: Number of blocks in each stage.
        head_width: Number of channels per attention head.
        mlp_ratios: Ratio of an MLP's hidden width to its input width, in each stage.
        linear: Whether keys and values are pooled to 7x7, which makes the cost linear in the image area.
        dropout: Dropout rate on the embedding.
        drop_path: Stochastic depth rate of the last block. The rate increases linearly from 0 at the first block.
    """

    preprocessing: Preprocessing = Preprocessing(crop_fraction=0.9)
    widths: tuple[int, int, int, int] = (64, 128, 320, 512)
    depths: tuple[int, int, int, int] = (3, 4, 6, 3)
    head_width: PositiveInt = 64
    mlp_ratios: tuple[float, float, float, float] = (8, 8, 4, 4)
    linear: bool = False
    dropout: float = 0.0
    drop_path: float = 0.0

    @nn.compact
    def maps(self, images: jax.Array, *, train: bool = False) -> list[jax.Array]:
        """Return the output of each stage."""
        return self._apply_stages(images, {}, train)

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        features: Features = {}
        x = self._apply_stages(images, features, train)[-1]
        return features | self._pool_and_classify(x, self.dropout, train, **TRANSFORMER_HEAD_INIT)

    @nn.nowrap
    def _apply_stages(self, x: jax.Array, features: Features, train: bool) -> list[jax.Array]:
        check_min_size(x, 29)
        stage_outputs = []
        for stage, rates in enumerate(compute_drop_path_rates(self.drop_path, self.depths), 1):
            width = self.widths[stage - 1]
            kernel_size, stride = (7, 4) if stage == 1 else (3, 2)
            x = _Conv(width, kernel_size, stride, name=f"embed{stage}")(x)
            x = LayerNorm(_EPSILON, name=f"embed_norm{stage}")(x)
            for index, rate in enumerate(rates):
                x = _PVTBlock(
                    width // self.head_width,
                    self.mlp_ratios[stage - 1],
                    drop_path=rate,
                    reduction=_REDUCTION_RATIOS[stage - 1],
                    linear=self.linear,
                    name=f"stage{stage}_{index}",
                )(x, train=train)
            x = self._record_feature(features, f"stage{stage}", LayerNorm(name=f"norm{stage}")(x))
            stage_outputs.append(x)
        return stage_outputs
