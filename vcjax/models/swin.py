"""Swin Transformer (Liu et al., 2021), following timm's implementation."""

import einops
import flax.linen as nn
import jax

from vcjax import ops
from vcjax.layers import Conv, Dense, LayerNorm, WindowBlock, initializers
from vcjax.layers.dropout import compute_drop_path_rates
from vcjax.models.base import Features
from vcjax.models.classifier import TRANSFORMER_HEAD_INIT, Classifier
from vcjax.preprocessing import Preprocessing

_EPSILON = 1e-5
_PATCH_SIZE = 4


class PatchMerging(nn.Module):
    """Halves the rows and columns of a feature map, rounding up, and doubles its channels."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = einops.rearrange(ops.pad_to_multiple(x, 2), "n (h i) (w j) c -> n h w (j i c)", i=2, j=2)
        x = LayerNorm(_EPSILON, name="norm")(x)
        return Dense(x.shape[-1] // 2, initializers.transformer_normal, use_bias=False, name="reduction")(x)


class Swin(Classifier):
    """Swin Transformer, which attends within shifted windows. It accepts any image size.

    `features` returns `stage1` to `stage4` (strides 4 to 32), `normed` (the last stage after the final norm),
    `embedding` and `logits`.

    Attributes:
        width: Number of channels of the first stage. Each later stage doubles it.
        depths: Number of blocks in each stage.
        heads: Number of attention heads in the first stage. Each later stage doubles it.
        window: Side length of an attention window.
        dropout: Dropout rate on the embedding.
        drop_path: Stochastic depth rate of the last block. The rate increases linearly from 0 at the first block.
    """

    preprocessing: Preprocessing = Preprocessing(crop_fraction=0.9)
    width: int = 96
    depths: tuple[int, ...] = (2, 2, 6, 2)
    heads: int = 3
    window: int = 7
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
        # Grad-CAM needs this feature: before a LayerNorm, a token is orthogonal to its gradient.
        x = self._record_feature(features, "normed", LayerNorm(_EPSILON, name="norm")(x))
        return features | self._pool_and_classify(x, self.dropout, train, **TRANSFORMER_HEAD_INIT)

    @nn.nowrap
    def _apply_stages(self, images: jax.Array, features: Features, train: bool) -> list[jax.Array]:
        if self.width % self.heads:
            raise ValueError(f"width must be divisible by heads; got width={self.width}, heads={self.heads}.")
        x = ops.pad_to_multiple(images, _PATCH_SIZE)
        x = Conv(self.width, _PATCH_SIZE, _PATCH_SIZE, padding=0, use_bias=True, name="embed")(x)
        x = LayerNorm(_EPSILON, name="embed_norm")(x)
        stage_outputs = []
        for stage, rates in enumerate(compute_drop_path_rates(self.drop_path, self.depths), 1):
            if stage > 1:
                x = PatchMerging(name=f"merge{stage}")(x)
            for index, rate in enumerate(rates):
                x = WindowBlock(
                    self.heads * 2 ** (stage - 1),
                    drop_path=rate,
                    epsilon=_EPSILON,
                    window=self.window,
                    shifted=index % 2 == 1,
                    relative_bias=True,
                    name=f"stage{stage}_{index}",
                )(x, train=train)
            x = self._record_feature(features, f"stage{stage}", x)
            stage_outputs.append(x)
        return stage_outputs
