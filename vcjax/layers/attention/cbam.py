"""Convolutional block attention module (Woo et al., 2018)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax.layers.activations import relu
from vcjax.layers.attention.gating import (
    CHANNEL_AXES,
    SPATIAL_AXES,
    apply_gate,
    compute_bottleneck_width,
    compute_mean_and_max,
    require_odd_size,
)
from vcjax.layers.conv import Conv
from vcjax.layers.dense import Dense
from vcjax.layers.norm import BatchNorm


class CBAM(nn.Module):
    """Channel attention followed by spatial attention, both computed from average- and max-pooled features.

    Attributes:
        reduction: Reduction ratio of the channel attention's bottleneck.
        kernel_size: Kernel size of the spatial attention's convolution. Must be odd.
    """

    reduction: int = 16
    kernel_size: int = 7

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        channels = x.shape[-1]
        pooled = jnp.stack(compute_mean_and_max(x, SPATIAL_AXES))
        hidden = relu(Dense(compute_bottleneck_width(channels, self.reduction), name="reduce")(pooled))
        x = apply_gate(x, Dense(channels, name="expand")(hidden).sum(0))

        mean, maximum = compute_mean_and_max(x, CHANNEL_AXES)
        pooled = jnp.concatenate([maximum, mean], axis=-1)
        spatial_logits = Conv(1, require_odd_size(self.kernel_size), name="spatial")(pooled)
        return apply_gate(x, BatchNorm(name="norm")(spatial_logits, train=train))
