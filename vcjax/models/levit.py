"""LeViT (Graham et al., 2021), following timm's implementation."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import PositiveInt

from vcjax import ops
from vcjax.layers import BatchNorm, ConvNormAct, DropPath, initializers
from vcjax.layers.activations import hard_swish
from vcjax.layers.positions import compute_relative_offsets, gather_relative_bias, resample_grid
from vcjax.layers.transformer import split_heads
from vcjax.models.base import Features
from vcjax.models.classifier import HEAD_NAMES, Classifier
from vcjax.ops.precision import upcast
from vcjax.preprocessing import Preprocessing, Size

_ConvNorm = functools.partial(ConvNormAct, activation=None, kernel_init=initializers.torch_default)


class _LeViTBlock(nn.Module):
    """Attention with a learned bias for each vertical and horizontal distance (Eq. 1), followed by an MLP.

    Attributes:
        features: Number of output channels.
        heads: Number of attention heads.
        key_width: Number of features of each head's queries and keys.
        stored_grid: Size of the feature map for which the bias table is stored.
        downsample: Whether only every second row and column has a query. The attention then has no residual connection.
        drop_path: Stochastic depth rate.
    """

    features: int
    heads: int
    key_width: int
    stored_grid: Size
    downsample: bool
    drop_path: float

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        y = self._attend(x, train)
        x = y if self.downsample else x + DropPath(self.drop_path)(y, train=train)
        y = _ConvNorm(2 * self.features, activation=hard_swish, name="fc1")(x, train=train)
        y = _ConvNorm(self.features, scale_init=nn.initializers.zeros, name="fc2")(y, train=train)
        return x + DropPath(self.drop_path)(y, train=train)

    @nn.nowrap
    def _attend(self, x: jax.Array, train: bool) -> jax.Array:
        def project_to_heads(inputs: jax.Array, name: str, head_width: int) -> jax.Array:
            return split_heads(_ConvNorm(self.heads * head_width, name=name)(inputs, train=train), self.heads)[0]

        key_width = self.key_width
        stride = 2 if self.downsample else 1
        query_inputs = x[:, ::stride, ::stride]
        if self.downsample:  # The values are four times as wide as the keys here, and otherwise twice as wide.
            query = project_to_heads(query_inputs, "q", key_width)
            key, value = jnp.split(project_to_heads(x, "kv", 5 * key_width), [key_width], axis=-1)
        else:
            qkv = project_to_heads(x, "qkv", 4 * key_width)
            query, key, value = jnp.split(qkv, [key_width, 2 * key_width], axis=-1)

        grid = x.shape[1], x.shape[2]
        bias_table = self.param("attention_biases", nn.initializers.zeros, (*self.stored_grid, self.heads))
        row_distances, column_distances = (abs(compute_relative_offsets(side, stride)) for side in grid)
        bias = gather_relative_bias(resample_grid(bias_table, grid), row_distances, column_distances)
        attended = hard_swish(ops.attention(query, key, value, bias).reshape(*query_inputs.shape[:3], -1))
        scale_init = nn.initializers.ones if self.downsample else nn.initializers.zeros
        return _ConvNorm(self.features, scale_init=scale_init, name="proj")(attended, train=train)


class LeViT(Classifier):
    """LeViT: a convolutional stem and attention on small feature maps, with BatchNorm after every projection.

    It accepts any image size, and stores its attention bias tables for `preprocessing.size`. `features` returns `stem`
    (stride 16), `stage1` to `stage3` (strides 16 to 64), `embedding` and `logits`. As in timm, the logits are the mean
    of two heads, one of which was pretrained by distillation.

    Attributes:
        widths: Number of channels of each stage.
        depths: Number of blocks in each stage, not counting its downsampling block.
        heads: Number of attention heads in each stage.
        key_width: Number of features of each head's queries and keys.
        dropout: Dropout rate before each classification head.
        drop_path: Stochastic depth rate of every block.
    """

    preprocessing: Preprocessing = Preprocessing(crop_fraction=0.9)
    widths: tuple[int, int, int] = (256, 384, 512)
    depths: tuple[int, int, int] = (4, 4, 4)
    heads: tuple[int, int, int] = (4, 6, 8)
    key_width: PositiveInt = 32
    dropout: float = 0.0
    drop_path: float = 0.0

    @nn.compact
    def maps(self, images: jax.Array, *, train: bool = False) -> list[jax.Array]:
        """Return two feature maps of the stem and those of the first two stages. The third stage has stride 64."""
        return self._apply_stages(images, 2, {}, train)[1:]

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        features: Features = {}
        x = self._apply_stages(images, 3, features, train)[-1]
        features["embedding"] = upcast(x).mean((1, 2))
        if self.num_classes:
            head_inputs = [BatchNorm(name=f"{head}_norm")(features["embedding"], train=train) for head in HEAD_NAMES]
            features["logits"] = self._average_head_logits(head_inputs, self.dropout, train)
        return features

    @nn.nowrap
    def _apply_stages(self, x: jax.Array, stage_count: int, features: Features, train: bool) -> list[jax.Array]:
        """Apply the stem and the first `stage_count` stages, and return a feature map for each stride from 2 up."""
        feature_maps = []
        for layer in (1, 2, 3):
            stem_width = self.widths[0] // 2 ** (4 - layer)
            x = _ConvNorm(stem_width, 3, 2, activation=hard_swish, name=f"stem{layer}")(x, train=train)
            feature_maps.append(x)
        x = self._record_feature(features, "stem", _ConvNorm(self.widths[0], 3, 2, name="stem4")(x, train=train))

        for stage in range(1, stage_count + 1):
            make_block = functools.partial(
                _LeViTBlock, self.widths[stage - 1], key_width=self.key_width, drop_path=self.drop_path
            )
            if stage > 1:
                heads, grid = x.shape[-1] // self.key_width, self._compute_stored_grid(stage - 1)
                x = make_block(heads, stored_grid=grid, downsample=True, name=f"shrink{stage}")(x, train=train)
            heads, grid = self.heads[stage - 1], self._compute_stored_grid(stage)
            for index in range(self.depths[stage - 1]):
                x = make_block(heads, stored_grid=grid, downsample=False, name=f"stage{stage}_{index}")(x, train=train)
            x = self._record_feature(features, f"stage{stage}", x)
            feature_maps.append(x)
        return feature_maps

    @nn.nowrap
    def _compute_stored_grid(self, stage: int) -> Size:
        stride = 8 * 2**stage
        rows, columns = (math.ceil(side / stride) for side in self.preprocessing.size)
        return rows, columns
