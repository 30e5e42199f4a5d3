"""The Inception D block, which extracts local features in IND-ViT."""

import flax.linen as nn
import jax

from vcjax.layers import initializers
from vcjax.ops.inception import inception_conv2d


class _Kernel(nn.Module):
    """The kernel of a `Conv` without bias, with the same parameter path and initializer."""

    shape: tuple[int, ...]

    @nn.compact
    def __call__(self) -> jax.Array:
        return self.param("kernel", initializers.torch_default, self.shape)


class InceptionD(nn.Module):
    """Inception block from `[batch, height, width, channels]` to `[batch, height, width, features]` (IND-ViT Fig. 2).

    Four branches each produce a quarter of the output channels: a 1x1 convolution; 1x1, 1x3 and 3x1 convolutions; 1x1,
    1x5 and 5x1 convolutions; and 3x3 average pooling with a 1x1 convolution.

    Attributes:
        features: Number of output channels. Must be divisible by 4.
    """

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if self.features % 4:
            raise ValueError(f"InceptionD requires features to be divisible by 4; got features={self.features}.")
        width = self.features // 4
        pointwise = _Kernel((1, 1, x.shape[-1], self.features), name="reduce")()
        row_kernels = [_Kernel((1, size, width, width), name=f"row{size}")() for size in (3, 5)]
        column_kernels = [_Kernel((size, 1, width, width), name=f"column{size}")() for size in (3, 5)]
        return inception_conv2d(x, pointwise, row_kernels, column_kernels)
