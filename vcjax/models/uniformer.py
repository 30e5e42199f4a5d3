"""UniFormer (Li et al., 2022)."""

import flax.linen as nn
import jax

from vcjax.layers import BatchNorm, Conv, Dense, DepthwiseConv, DropPath, LayerNorm, Mlp, WindowBlock
from vcjax.layers.dropout import compute_drop_path_rates
from vcjax.models.base import Features, check_min_size
from vcjax.models.classifier import TRANSFORMER_HEAD_INIT, Classifier


class LocalBlock(nn.Module):
    """A transformer block with BatchNorm, in which a 5x5 depthwise convolution replaces the attention.

    Attributes:
        drop_path: Stochastic depth rate.
    """

    drop_path: float = 0.0

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        width = x.shape[-1]
        y = Dense(width, name="conv1")(BatchNorm(name="norm1")(x, train=train))
        y = Dense(width, name="conv2")(DepthwiseConv(5, use_bias=True, name="attn")(y))
        x += DropPath(self.drop_path)(y, train=train)
        y = Mlp(name="mlp")(BatchNorm(name="norm2")(x, train=train))
        return x + DropPath(self.drop_path)(y, train=train)


class UniFormer(Classifier):
    """UniFormer: two convolutional stages, followed by two stages with attention.

    `features` returns `stage1` to `stage4` (strides 4 to 32), `normed` (`stage4` after the final norm), `embedding`
    and `logits`.

    Attributes:
        widths: Number of channels of each stage.
        depths: Number of blocks in each stage.
        head_width: Number of channels per attention head.
        window: Side length of the attention windows in the third stage of a detector's backbone. Every fourth block of
            that stage keeps global attention.
        dropout: Dropout rate on the embedding.
        drop_path: Stochastic depth rate of the last block. The rate increases linearly from 0 at the first block.
    """

    widths: tuple[int, int, int, int] = (64, 128, 320, 512)
    depths: tuple[int, int, int, int] = (3, 4, 8, 3)
    head_width: int = 64
    window: int = 14
    dropout: float = 0.0
    drop_path: float = 0.1

    @nn.compact
    def maps(self, images: jax.Array, *, train: bool = False) -> list[jax.Array]:
        """Return the output of each stage after a LayerNorm."""
        stage_outputs = self._apply_stages(images, self.window, {}, train)
        return [LayerNorm(name=f"out_norm{stage}")(x) for stage, x in enumerate(stage_outputs, 1)]

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        features: Features = {}
        x = self._apply_stages(images, None, features, train)[-1]
        x = self._record_feature(features, "normed", BatchNorm(name="norm")(x, train=train))
        return features | self._pool_and_classify(x, self.dropout, train, **TRANSFORMER_HEAD_INIT)

    @nn.nowrap
    def _apply_stages(self, x: jax.Array, window: int | None, features: Features, train: bool) -> list[jax.Array]:
        check_min_size(x, 32)
        if any(width % self.head_width for width in self.widths[2:]):
            raise ValueError(
                "The last two widths must be divisible by head_width; "
                f"got widths={list(self.widths)}, head_width={self.head_width}."
            )
        stage_outputs = []
        rates_by_stage = compute_drop_path_rates(self.drop_path, self.depths)
        for stage, (width, rates) in enumerate(zip(self.widths, rates_by_stage, strict=True), 1):
            patch_size = 4 if stage == 1 else 2
            x = Conv(width, patch_size, patch_size, padding=0, use_bias=True, name=f"embed{stage}")(x)
            x = LayerNorm(1e-5, name=f"embed_norm{stage}")(x)
            for index, rate in enumerate(rates):
                name = f"stage{stage}_{index}"
                x += DepthwiseConv(3, use_bias=True, name=f"{name}_position")(x)
                if stage <= 2:
                    x = LocalBlock(rate, name=name)(x, train=train)
                else:
                    block_window = window if stage == 3 and index % 4 < 3 else None
                    heads = width // self.head_width
                    x = WindowBlock(heads, drop_path=rate, window=block_window, name=name)(x, train=train)
            x = self._record_feature(features, f"stage{stage}", x)
            stage_outputs.append(x)
        return stage_outputs
