"""The inverted residual block of MobileNetV2 and EfficientNet."""

from collections.abc import Callable

import flax.linen as nn
import jax

from vcjax.layers import initializers
from vcjax.layers.activations import Activation, silu
from vcjax.layers.attention import SE
from vcjax.layers.conv import ConvNormAct, DepthwiseConv
from vcjax.layers.dropout import DropPath
from vcjax.layers.norm import BatchNorm


class InvertedResidual(nn.Module):
    """MBConv block: 1x1 expansion, depthwise convolution, 1x1 projection, and a residual if the shapes match.

    Attributes:
        features: Number of output channels.
        kernel_size: Kernel size of the depthwise convolution.
        stride: Stride of the depthwise convolution.
        expansion: Ratio of the hidden channels to the input channels.
        activation: Activation function after the expansion and after the depthwise convolution.
        se_ratio: Ratio of the squeeze-and-excitation bottleneck to the input channels, or 0 to disable it.
        attention: Optional factory, called with `name`, of a block between the depthwise convolution and its BatchNorm.
        drop_path: Stochastic depth rate.
    """

    features: int
    kernel_size: int = 3
    stride: int = 1
    expansion: int = 6
    activation: Activation = silu
    se_ratio: float = 0.25
    attention: Callable[..., nn.Module] | None = None
    drop_path: float = 0.0

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        y = self._expand_and_filter(x, train)
        y = ConvNormAct(self.features, activation=None, name="project")(y, train=train)
        if self.stride == 1 and x.shape[-1] == self.features:
            return x + DropPath(self.drop_path)(y, train=train)
        return y

    @nn.nowrap
    def _expand_and_filter(self, y: jax.Array, train: bool) -> jax.Array:
        """Apply every layer before the projection."""
        channels = y.shape[-1]
        if self.expansion > 1:
            y = ConvNormAct(channels * self.expansion, activation=self.activation, name="expand")(y, train=train)
        y = DepthwiseConv(self.kernel_size, self.stride, initializers.kaiming_fan_in, name="depthwise")(y)
        if self.attention:
            y = self.attention(name="attention")(y, train=train)
        y = self.activation(BatchNorm(name="norm")(y, train=train))
        if self.se_ratio:
            y = SE(
                hidden=max(round(channels * self.se_ratio), 1),
                use_bias=True,
                activation=self.activation,
                kernel_init=initializers.kaiming_fan_out,
                name="se",
            )(y)
        return y
