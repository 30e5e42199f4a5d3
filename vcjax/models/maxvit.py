"""MaxViT (Tu et al., 2022), following timm's `rw` variant."""

import functools
import math
from typing import Any

import einops
import flax.linen as nn
import jax
from pydantic import PositiveInt

from vcjax import ops
from vcjax.layers import (
    BatchNorm,
    Conv,
    ConvNormAct,
    DropPath,
    InvertedResidual,
    LayerNorm,
    Mlp,
    SelfAttention,
    initializers,
)
from vcjax.layers.activations import silu
from vcjax.layers.dropout import compute_drop_path_rates
from vcjax.layers.positions import gather_window_bias, resample_grid
from vcjax.layers.transformer import TransformerBlock
from vcjax.models.base import Features
from vcjax.models.classifier import Classifier
from vcjax.preprocessing import Preprocessing, Size

_MAX_STRIDE = 32
_XAVIER_INIT = nn.initializers.xavier_uniform()
_Conv = functools.partial(Conv, kernel_init=initializers.kaiming_fan_out)


def _compute_window_size(image_size: tuple[int, ...]) -> Size:
    return math.ceil(image_size[0] / _MAX_STRIDE), math.ceil(image_size[1] / _MAX_STRIDE)


def _count_offsets(window: Size) -> Size:
    """Return the number of distinct vertical and horizontal offsets between two pixels of `window`."""
    return 2 * window[0] - 1, 2 * window[1] - 1


class _PreNormMBConv(InvertedResidual):
    """An MBConv block with BatchNorm at its input instead of its output, and average pooling in a strided shortcut."""

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        y = self._expand_and_filter(BatchNorm(name="pre_norm")(x, train=train), train)
        y = _Conv(self.features, name="project")(y)
        if self.stride > 1:
            x = ops.avg_pool(x, self.stride, self.stride)
        if x.shape != y.shape:
            x = _Conv(self.features, name="shortcut")(x)
        return x + DropPath(self.drop_path)(y, train=train)


class _PartitionBlock(TransformerBlock):
    """A transformer block with block attention or grid attention (Fig. 3).

    Attributes:
        window: The (rows, columns) of pixels that attend to each other.
        stored_window: The window size for which the relative position bias table is stored.
        use_grid: Whether those pixels are evenly spaced over the feature map, instead of adjacent.
    """

    window: Size = (7, 7)
    stored_window: Size = (7, 7)
    use_grid: bool = False

    def _attend(self, x: jax.Array) -> jax.Array:
        table_shape = (*_count_offsets(self.stored_window), self.heads)
        bias_table = self.param("relative_position_bias_table", initializers.transformer_normal, table_shape)
        bias = gather_window_bias(resample_grid(bias_table, _count_offsets(self.window)), self.window)

        map_pattern = "b (i r) (j c) d" if self.use_grid else "b (r i) (c j) d"
        window_pattern = "(b r c) (i j) d"
        axis_sizes = {"b": x.shape[0], "r": x.shape[1] // self.window[0], "i": self.window[0], "j": self.window[1]}
        tokens = einops.rearrange(x, f"{map_pattern} -> {window_pattern}", **axis_sizes)
        tokens, _ = SelfAttention(self.heads, kernel_init=_XAVIER_INIT, name="attn")(tokens, bias)
        return einops.rearrange(tokens, f"{window_pattern} -> {map_pattern}", **axis_sizes)

    @nn.nowrap
    def _make_mlp(self, **options: Any) -> Mlp:
        return super()._make_mlp(kernel_init=_XAVIER_INIT, bias_init=nn.initializers.normal(1e-6))


class MaxViT(Classifier):
    """MaxViT, each of whose blocks applies an MBConv, block attention and grid attention.

    It accepts any image size, and pads images to a multiple of 32. Each side of an attention window is 1/32 of the
    image's side. `features` returns `stem` (stride 2), `stage1` to `stage4` (strides 4 to 32), `normed` (the last stage
    after the final norm), `embedding` and `logits`.

    Attributes:
        width: Number of channels of the first stage. Each later stage doubles it.
        depths: Number of blocks in each stage.
        head_width: Number of channels per attention head.
        dropout: Dropout rate on the embedding.
        drop_path: Stochastic depth rate of the last block. The rate increases linearly from 0 at the first block.
    """

    preprocessing: Preprocessing = Preprocessing(crop_fraction=0.95, mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
    width: int = 64
    depths: tuple[PositiveInt, ...] = (2, 2, 5, 2)
    head_width: PositiveInt = 32
    dropout: float = 0.0
    drop_path: float = 0.0

    @nn.compact
    def maps(self, images: jax.Array, *, train: bool = False) -> list[jax.Array]:
        """Return the output of each stage after a LayerNorm."""
        return self._normalize_feature_maps(self._apply_stages(images, {}, train), epsilon=1e-6)

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        features: Features = {}
        x = self._apply_stages(images, features, train)[-1]
        x = self._record_feature(features, "normed", LayerNorm(name="norm")(x))
        return features | self._pool_and_classify(x, self.dropout, train)

    @nn.nowrap
    def _apply_stages(self, images: jax.Array, features: Features, train: bool) -> list[jax.Array]:
        if len(self.depths) > 4:
            raise ValueError(f"depths must have at most 4 stages; got {list(self.depths)}.")
        x = ops.pad_to_multiple(images, _MAX_STRIDE)
        window, stored_window = _compute_window_size(x.shape[1:3]), _compute_window_size(self.preprocessing.size)
        x = ConvNormAct(self.width // 2, 3, 2, silu, name="stem1")(x, train=train)
        x = self._record_feature(features, "stem", _Conv(self.width, 3, name="stem2")(x))

        stage_outputs = []
        for stage, rates in enumerate(compute_drop_path_rates(self.drop_path, self.depths), 1):
            width = self.width * 2 ** (stage - 1)
            for index, rate in enumerate(rates):
                prefix = f"stage{stage}_{index}"
                stride = 2 if index == 0 else 1
                x = _PreNormMBConv(width, 3, stride, expansion=4, drop_path=rate, name=f"{prefix}_conv")(x, train=train)
                for partition in ("block", "grid"):
                    x = _PartitionBlock(
                        width // self.head_width,
                        drop_path=rate,
                        window=window,
                        stored_window=stored_window,
                        use_grid=partition == "grid",
                        name=f"{prefix}_{partition}",
                    )(x, train=train)
            x = self._record_feature(features, f"stage{stage}", x)
            stage_outputs.append(x)
        return stage_outputs
