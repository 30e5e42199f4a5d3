"""Visformer (Chen et al., 2021), following timm's implementation."""

import functools

import flax.linen as nn
import jax

from vcjax import ops
from vcjax.layers import BatchNorm, Conv, ConvNormAct, DropPath, Mlp, SelfAttention, initializers
from vcjax.layers.activations import gelu
from vcjax.layers.dropout import compute_drop_path_rates
from vcjax.layers.positions import resample_grid
from vcjax.models.base import Features, check_min_size
from vcjax.models.classifier import TRANSFORMER_HEAD_INIT, Classifier
from vcjax.ops.hints import prevent_fusion
from vcjax.preprocessing import Preprocessing

_KERNEL_INIT = initializers.kaiming_fan_out
_Mlp = functools.partial(Mlp, kernel_init=_KERNEL_INIT, use_bias=False, name="mlp")
_PatchConv = functools.partial(
    Conv, padding=0, use_bias=True, kernel_init=_KERNEL_INIT, bias_init=nn.initializers.zeros
)


def _apply_grouped_conv(x: jax.Array) -> jax.Array:
    # XLA does not vectorize the gradient of GELU if it is fused with the gradient of the convolution.
    x = prevent_fusion(gelu(x))
    return Conv(x.shape[-1], 3, kernel_init=_KERNEL_INIT, groups=8, name="conv2")(x)


class _VisformerBlock(nn.Module):
    """A transformer block with BatchNorm and without biases.

    If `heads` is None, the block has no attention, and a grouped convolution inside its MLP does the spatial mixing.
    """

    heads: int | None
    drop_path: float

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        if self.heads is None:
            mlp = _Mlp(2, mixer=_apply_grouped_conv)
        else:
            attention = SelfAttention(
                self.heads, qkv_bias=False, proj_bias=False, kernel_init=_KERNEL_INIT, name="attn"
            )
            y, _ = attention(BatchNorm(name="norm1")(x, train=train))
            x += DropPath(self.drop_path)(y, train=train)
            mlp = _Mlp(4)
        y = mlp(BatchNorm(name="norm2")(x, train=train))
        return x + DropPath(self.drop_path)(y, train=train)


class Visformer(Classifier):
    """Visformer: one stage of grouped convolutions, followed by two stages with attention.

    It accepts any image size, and stores its position embeddings for `preprocessing.size`. `features` returns `stem`
    (stride 2), `stage1` to `stage3` (strides 8 to 32), `normed` (`stage3` after the final norm), `embedding` and
    `logits`.

    Attributes:
        width: Number of channels of the first stage. Each later stage doubles it, and the stem has a sixth of it.
        depths: Number of blocks in each stage.
        heads: Number of attention heads per block.
        dropout: Dropout rate on the embedding.
        drop_path: Stochastic depth rate of the last block. The rate increases linearly from 0 at the first block.
    """

    preprocessing: Preprocessing = Preprocessing(crop_fraction=0.9)
    width: int = 96
    depths: tuple[int, int, int] = (7, 4, 4)
    heads: int = 3
    dropout: float = 0.0
    drop_path: float = 0.0

    @nn.compact
    def maps(self, images: jax.Array, *, train: bool = False) -> list[jax.Array]:
        """Return the normalized stage outputs. No stage has stride 4, so that level is the max-pooled stem."""
        features: Features = {}
        *stage_outputs, last_output = self._apply_stages(images, features, train)
        normalized = [BatchNorm(name=f"out_norm{stage}")(x, train=train) for stage, x in enumerate(stage_outputs, 1)]
        return [ops.max_pool(features["stem"], 2, 2), *normalized, BatchNorm(name="norm")(last_output, train=train)]

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        features: Features = {}
        x = self._apply_stages(images, features, train)[-1]
        x = self._record_feature(features, "normed", BatchNorm(name="norm")(x, train=train))
        return features | self._pool_and_classify(x, self.dropout, train, **TRANSFORMER_HEAD_INIT)

    @nn.nowrap
    def _apply_stages(self, images: jax.Array, features: Features, train: bool) -> list[jax.Array]:
        check_min_size(images, 32)
        x = ConvNormAct(self.width // 6, 7, 2, name="stem")(images, train=train)
        x = self._record_feature(features, "stem", x)
        stage_outputs = []
        for stage, rates in enumerate(compute_drop_path_rates(self.drop_path, self.depths), 1):
            width = self.width * 2 ** (stage - 1)
            patch_size = 4 if stage == 1 else 2
            x = _PatchConv(width, patch_size, patch_size, name=f"embed{stage}")(x)
            x = BatchNorm(name=f"embed_norm{stage}")(x, train=train)

            stored_grid = (side // (4 * 2**stage) for side in self.preprocessing.size)
            positions = self.param(f"pos_embed{stage}", initializers.transformer_normal, (*stored_grid, width))
            x = (x + resample_grid(positions, (x.shape[1], x.shape[2]))).astype(x.dtype)

            heads = None if stage == 1 else self.heads
            for index, rate in enumerate(rates):
                x = _VisformerBlock(heads, rate, name=f"stage{stage}_{index}")(x, train=train)
            x = self._record_feature(features, f"stage{stage}", x)
            stage_outputs.append(x)
        return stage_outputs
