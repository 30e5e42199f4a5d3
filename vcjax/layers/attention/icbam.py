"""The improved CBAM of DSICBAMNet."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax.layers.activations import relu
from vcjax.layers.attention.gating import (
    CHANNEL_AXES,
    SPATIAL_AXES,
    compute_bottleneck_width,
    compute_mean_and_max,
    require_odd_size,
)
from vcjax.layers.conv import Conv
from vcjax.layers.dense import Dense
from vcjax.layers.dropout import Dropout


class ICBAM(nn.Module):
    """Parallel channel and spatial attention, blended by a learned weight (DSICBAMNet Eqs. 7 to 11).

    Attributes:
        reduction: Ratio of the input channels to the width of the channel attention's bottleneck.
        kernel_size: Kernel size of the spatial attention's convolution. Must be odd.
        dropout: Dropout rate in the bottleneck.
    """

    reduction: int = 16
    kernel_size: int = 7
    dropout: float = 0.5

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        channels = x.shape[-1]
        channel_descriptor = jnp.concatenate(compute_mean_and_max(x, SPATIAL_AXES), axis=-1)
        spatial_descriptor = jnp.concatenate(compute_mean_and_max(x, CHANNEL_AXES), axis=-1)
        hidden = relu(Dense(compute_bottleneck_width(channels, self.reduction), name="reduce")(channel_descriptor))
        hidden = Dropout(self.dropout)(hidden, train=train)
        channel_gate = nn.sigmoid(Dense(channels, name="expand")(hidden))
        spatial_gate = nn.sigmoid(Conv(1, require_odd_size(self.kernel_size), name="spatial")(spatial_descriptor))
        channel_weight = nn.sigmoid(self.param("blend", nn.initializers.zeros, ()))
        return x * (channel_weight * channel_gate + (1 - channel_weight) * spatial_gate).astype(x.dtype)
