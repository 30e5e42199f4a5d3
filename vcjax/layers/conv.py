"""Convolutional layers with PyTorch's padding, which differs from Flax's `SAME` padding at stride 2."""

import flax.linen as nn
import jax

from vcjax import ops
from vcjax.layers import initializers
from vcjax.layers.activations import Activation, relu
from vcjax.layers.bias import add_bias
from vcjax.layers.norm import BatchNorm
from vcjax.preprocessing import Size, to_size


class Conv(nn.Module):
    """2D convolution from `[batch, height, width, channels]` to `[batch, height / stride, width / stride, features]`.

    Attributes:
        features: Number of output channels.
        kernel_size: Side length of the kernel, or its `(height, width)`.
        stride: Stride along both spatial axes.
        padding: Zero padding on both sides of each axis. The default is `dilation * (kernel_size // 2)`.
        use_bias: Whether to add a bias.
        kernel_init: Initializer of the kernel.
        bias_init: Initializer of the bias. The default is PyTorch's.
        dilation: Spacing between kernel taps.
        groups: Number of groups of consecutive channels. Each output group reads only its input group.
    """

    features: int
    kernel_size: int | Size = 1
    stride: int = 1
    padding: int | Size | None = None
    use_bias: bool = False
    kernel_init: initializers.Initializer = initializers.torch_default
    bias_init: initializers.Initializer | None = None
    dilation: int = 1
    groups: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        channels = x.shape[-1]
        if channels % self.groups or self.features % self.groups:
            raise ValueError(
                f"groups={self.groups} must divide both the input channels ({channels}) and features={self.features}."
            )
        height, width = to_size(self.kernel_size)
        default_padding = self.dilation * (height // 2), self.dilation * (width // 2)
        padding = default_padding if self.padding is None else to_size(self.padding)
        kernel = self.param("kernel", self.kernel_init, (height, width, channels // self.groups, self.features))
        y = ops.conv2d(x, kernel.astype(x.dtype), self.stride, padding, self.dilation)
        return add_bias(self, y, kernel, self.bias_init) if self.use_bias else y


class DepthwiseConv(nn.Module):
    """Depthwise convolution of `[batch, height, width, channels]`, with a separate filter for each channel.

    On every platform the kernel is `[kernel_size, kernel_size, 1, channels]`, as in Flax's grouped `Conv`.

    Attributes:
        kernel_size: Side length of the kernel. The padding is `kernel_size // 2`.
        stride: Stride along both spatial axes.
        kernel_init: Initializer of the kernel.
        use_bias: Whether to add a bias.
        bias_init: Initializer of the bias. The default is PyTorch's.
    """

    kernel_size: int = 3
    stride: int = 1
    kernel_init: initializers.Initializer = initializers.torch_default
    use_bias: bool = False
    bias_init: initializers.Initializer | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        size = self.kernel_size
        kernel = self.param("kernel", self.kernel_init, (size, size, 1, x.shape[-1]))
        y = ops.depthwise_conv2d(x, kernel.astype(x.dtype), self.stride, (size // 2, size // 2))
        return add_bias(self, y, kernel, self.bias_init) if self.use_bias else y


class ConvNormAct(nn.Module):
    """`Conv` followed by `BatchNorm` and an optional activation.

    Attributes:
        features: Number of output channels.
        kernel_size: Side length of the kernel.
        stride: Stride along both spatial axes.
        activation: Activation function, or None for no activation.
        scale_init: Initializer of the `BatchNorm` scale.
        kernel_init: Initializer of the kernel.
        dilation: Spacing between kernel taps.
    """

    features: int
    kernel_size: int = 1
    stride: int = 1
    activation: Activation | None = relu
    scale_init: initializers.Initializer = nn.initializers.ones
    kernel_init: initializers.Initializer = initializers.kaiming_fan_out
    dilation: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        x = Conv(
            self.features,
            self.kernel_size,
            self.stride,
            kernel_init=self.kernel_init,
            dilation=self.dilation,
            name="conv",
        )(x)
        x = BatchNorm(scale_init=self.scale_init, name="norm")(x, train=train)
        return self.activation(x) if self.activation else x
