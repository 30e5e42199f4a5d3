"""A convolutional layer with learned sampling offsets."""

import flax.linen as nn
import jax

from vcjax import ops
from vcjax.layers import initializers
from vcjax.layers.bias import add_bias
from vcjax.layers.conv import Conv
from vcjax.preprocessing import Size, to_size


class DeformableConv(nn.Module):
    """Deformable convolution (Dai et al., 2017), with the same shapes, padding and kernel layout as `Conv`.

    A standard convolution over the same window predicts the offsets. It is initialized to zero, so the layer initially
    equals `Conv`. To supply the offsets yourself, call `vcjax.ops.deformable_conv2d`.

    Attributes:
        features: Number of output channels.
        kernel_size: Side length of the kernel, or its `(height, width)`.
        stride: Stride along both spatial axes.
        dilation: Spacing between kernel taps.
        use_bias: Whether to add a bias.
        kernel_init: Initializer of the kernel.
    """

    features: int
    kernel_size: int | Size = 3
    stride: int = 1
    dilation: int = 1
    use_bias: bool = False
    kernel_init: initializers.Initializer = initializers.torch_default

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        height, width = to_size(self.kernel_size)
        padding = self.dilation * (height // 2), self.dilation * (width // 2)
        offset_conv = Conv(
            2 * height * width,
            (height, width),
            self.stride,
            padding,
            use_bias=True,
            kernel_init=nn.initializers.zeros,
            bias_init=nn.initializers.zeros,
            dilation=self.dilation,
            name="offsets",
        )
        kernel = self.param("kernel", self.kernel_init, (height, width, x.shape[-1], self.features))
        y = ops.deformable_conv2d(x, offset_conv(x), kernel.astype(x.dtype), self.stride, padding, self.dilation)
        return add_bias(self, y, kernel) if self.use_bias else y
