"""DSICBAMNet (doi:10.1371/journal.pone.0335967): depthwise separable convolutions with the improved CBAM."""

import functools
from typing import ClassVar

import flax.linen as nn
import jax

from vcjax.layers import BatchNorm, ConvNormAct, DepthwiseConv, create_attention, initializers
from vcjax.layers.activations import relu
from vcjax.models.base import Features
from vcjax.models.classifier import Classifier

_ConvNormAct = functools.partial(ConvNormAct, kernel_init=initializers.torch_default)


class SeparableConv(nn.Module):
    """A sum of depthwise convolutions, then a pointwise convolution. BatchNorm and ReLU follow both steps.

    Attributes:
        features: Number of output channels.
        stride: Stride of the depthwise convolutions.
        kernel_sizes: The odd kernel size of each depthwise convolution.
    """

    features: int
    stride: int
    kernel_sizes: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        if not self.kernel_sizes or any(size % 2 == 0 for size in self.kernel_sizes):
            raise ValueError(f"kernel_sizes must be one or more odd numbers; got {list(self.kernel_sizes)}.")
        branches = [DepthwiseConv(size, self.stride, name=f"depthwise{size}")(x) for size in set(self.kernel_sizes)]
        x = relu(BatchNorm(name="norm")(sum(branches[1:], branches[0]), train=train))
        return _ConvNormAct(self.features, name="pointwise")(x, train=train)


class DSICBAMNet(Classifier):
    """DSICBAMNet (Fig. 1): a stem, followed by stages of one separable convolution and one attention block.

    `features` returns `stem`, `stage1` to `stage4` (strides 2 to 16), `embedding` and `logits`.

    Attributes:
        widths: Number of channels of the stem and of each stage.
        attention: Name of the attention block at the end of each stage, or None (Table 6).
        separable: If false, a standard 3x3 convolution replaces each separable convolution (Table 6).
        kernel_sizes: Kernel sizes of the depthwise convolutions, whose outputs are summed.
        dropout: Dropout rate on the embedding.
    """

    widths: tuple[int, ...] = (32, 64, 128, 256, 512)
    attention: str | None = "icbam"
    separable: bool = True
    kernel_sizes: tuple[int, ...] = (3,)
    dropout: float = 0.0

    memory_bound: ClassVar[bool] = True

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        features: Features = {}
        stem_width, *stage_widths = self.widths
        x = self._record_feature(features, "stem", _ConvNormAct(stem_width, 3, 2, name="stem")(images, train=train))
        for stage, width in enumerate(stage_widths, 1):
            name = f"stage{stage}"
            stride = 1 if stage == 1 else 2
            if self.separable:
                x = SeparableConv(width, stride, self.kernel_sizes, name=name)(x, train=train)
            else:
                x = _ConvNormAct(width, 3, stride, name=name)(x, train=train)
            if self.attention:
                x = create_attention(self.attention, name=f"attention{stage}")(x, train=train)
            x = self._record_feature(features, name, x)
        return features | self._pool_and_classify(x, self.dropout, train)
