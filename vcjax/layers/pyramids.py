"""Feature pyramids for object detection."""

import functools
from collections.abc import Sequence

import einops
import flax.linen as nn
import jax

from vcjax import ops
from vcjax.layers.activations import gelu
from vcjax.layers.bias import add_bias
from vcjax.layers.conv import Conv
from vcjax.layers.initializers import torch_default
from vcjax.layers.norm import LayerNorm


class FPN(nn.Module):
    """Feature pyramid network (Lin et al., 2017).

    Attributes:
        features: Number of channels of every output level.
    """

    features: int = 256

    @nn.compact
    def __call__(self, maps: Sequence[jax.Array]) -> list[jax.Array]:
        """Merge feature maps from the top down.

        Args:
            maps: NHWC feature maps, finest first. Each has half the height and width of the previous one, rounded up.

        Returns:
            One feature map per input, of the same size, and an extra level that subsamples the last one by 2.
        """
        conv = functools.partial(
            Conv,
            self.features,
            use_bias=True,
            kernel_init=nn.initializers.xavier_uniform(),
            bias_init=nn.initializers.zeros,
        )
        outputs: list[jax.Array] = []
        coarser = None
        for level in range(len(maps), 0, -1):
            x = conv(1, name=f"lateral{level}")(maps[level - 1])
            if coarser is not None:
                x += einops.repeat(coarser, "n h w c -> n (h 2) (w 2) c")[:, : x.shape[1], : x.shape[2]]
            coarser = x
            outputs.insert(0, conv(3, name=f"output{level}")(x))
        return [*outputs, outputs[-1][:, ::2, ::2]]


class Upsample(nn.Module):
    """2x2 transposed convolution with stride 2, which doubles the height and width of a feature map.

    Attributes:
        features: Number of output channels.
    """

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", torch_default, (2, 2, x.shape[-1], self.features))
        y = ops.matmul(x, einops.rearrange(kernel, "i j c f -> c (i j f)").astype(x.dtype))
        return add_bias(self, einops.rearrange(y, "n h w (i j f) -> n (h i) (w j) f", i=2, j=2), kernel)


class SimplePyramid(nn.Module):
    """ViTDet's feature pyramid (Li et al., 2022): four levels at 4, 2, 1 and 1/2 times the input's resolution."""

    @nn.compact
    def __call__(self, x: jax.Array) -> list[jax.Array]:
        channels = x.shape[-1]
        hidden = gelu(LayerNorm(name="norm")(Upsample(channels // 2, name="fine1")(x)))
        return [
            Upsample(channels // 4, name="fine2")(hidden),
            Upsample(channels // 2, name="middle")(x),
            x,
            ops.max_pool(x, 2, 2),
        ]
