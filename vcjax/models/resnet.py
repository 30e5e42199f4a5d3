"""ResNet (He et al., 2016), with the stride on the 3x3 convolution as in timm and torchvision."""

from typing import Literal

import flax.linen as nn
import jax

from vcjax import ops
from vcjax.layers import ConvNormAct, DropPath
from vcjax.layers.activations import relu
from vcjax.layers.dropout import compute_drop_path_rates
from vcjax.models.base import Features
from vcjax.models.classifier import Classifier


class ResidualBlock(nn.Module):
    """A basic block of two 3x3 convolutions, or a bottleneck block of 1x1, 3x3 and 1x1 convolutions.

    Attributes:
        width: Number of channels of the 3x3 convolutions. A bottleneck block returns four times as many.
        stride: Stride of the first 3x3 convolution.
        bottleneck: Whether this is a bottleneck block.
        drop_path: Stochastic depth rate.
    """

    width: int
    stride: int
    bottleneck: bool
    drop_path: float = 0.0

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        zeros = nn.initializers.zeros  # With a zero scale in its last BatchNorm, a new block computes its shortcut.
        if self.bottleneck:
            y = ConvNormAct(self.width, 1, name="unit1")(x, train=train)
            y = ConvNormAct(self.width, 3, self.stride, name="unit2")(y, train=train)
            y = ConvNormAct(4 * self.width, 1, activation=None, scale_init=zeros, name="unit3")(y, train=train)
        else:
            y = ConvNormAct(self.width, 3, self.stride, name="unit1")(x, train=train)
            y = ConvNormAct(self.width, 3, activation=None, scale_init=zeros, name="unit2")(y, train=train)
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = ConvNormAct(y.shape[-1], 1, self.stride, activation=None, name="shortcut")(x, train=train)
        return relu(x + DropPath(self.drop_path)(y, train=train))


class ResNet(Classifier):
    """Residual network.

    `features` returns `stem` (stride 4), `stage1` to `stage4` (strides 4 to 32), `embedding` and `logits`.

    Attributes:
        depths: Number of blocks in each stage.
        bottleneck: Whether to use bottleneck blocks, as ResNet-50 does, instead of basic blocks.
        width: Number of channels of the stem and the first stage. Each later stage doubles it.
        dropout: Dropout rate on the embedding.
        drop_path: Stochastic depth rate of the last block. The rate increases linearly from 0 at the first block.
        last_stride: Stride of the last stage. With 1, it keeps the resolution of the previous stage.
    """

    depths: tuple[int, ...] = (3, 4, 6, 3)
    bottleneck: bool = True
    width: int = 64
    dropout: float = 0.0
    drop_path: float = 0.0
    last_stride: Literal[1, 2] = 2

    @nn.compact
    def maps(self, images: jax.Array, *, train: bool = False) -> list[jax.Array]:
        """Return the output of each stage."""
        x = self._apply_stem(images, train)
        stage_outputs = []
        for stage in range(1, len(self.depths) + 1):
            x = self._apply_stage(x, stage, train)
            stage_outputs.append(x)
        return stage_outputs

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        features: Features = {}
        x = self._record_feature(features, "stem", self._apply_stem(images, train))
        for stage in range(1, len(self.depths) + 1):
            x = self._record_feature(features, f"stage{stage}", self._apply_stage(x, stage, train))
        return features | self._pool_and_classify(x, self.dropout, train)

    @nn.nowrap
    def _apply_stem(self, images: jax.Array, train: bool) -> jax.Array:
        x = ConvNormAct(self.width, 7, 2, activation=None, name="stem")(images, train=train)
        # ReLU commutes with max pooling, and has a quarter of the inputs if it comes second.
        return relu(ops.max_pool(x, 3, 2, padding=1))

    @nn.nowrap
    def _apply_stage(self, x: jax.Array, stage: int, train: bool) -> jax.Array:
        if stage == 1:
            stride = 1
        elif stage == len(self.depths):
            stride = self.last_stride
        else:
            stride = 2
        width = self.width * 2 ** (stage - 1)
        for index, rate in enumerate(compute_drop_path_rates(self.drop_path, self.depths)[stage - 1]):
            block = ResidualBlock(
                width, stride if index == 0 else 1, self.bottleneck, rate, name=f"stage{stage}_{index}"
            )
            x = block(x, train=train)
        return x
