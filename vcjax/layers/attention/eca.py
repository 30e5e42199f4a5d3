"""Efficient channel attention (Wang et al., 2020)."""

import math

import flax.linen as nn
import jax

from vcjax.layers.attention.gating import SPATIAL_AXES, apply_gate, require_odd_size, upcast_feature_map
from vcjax.layers.conv import Conv


class ECA(nn.Module):
    """Channel attention computed by a 1D convolution over the means of neighboring channels.

    Attributes:
        kernel_size: Size of the 1D kernel. Must be odd. The default is at least 3 and grows with the logarithm of the
            channel count.
    """

    kernel_size: int | None = None

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        kernel_size = self.kernel_size or max(int((math.log2(x.shape[-1]) + 1) / 2) | 1, 3)
        pooled = upcast_feature_map(x).mean(SPATIAL_AXES, keepdims=True)
        logits = Conv(1, (1, require_odd_size(kernel_size)), name="conv")(pooled.swapaxes(2, 3))
        return apply_gate(x, logits.swapaxes(2, 3))
