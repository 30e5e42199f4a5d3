"""Squeeze-and-excitation (Hu et al., 2018)."""

import functools

import flax.linen as nn
import jax

from vcjax.layers import initializers
from vcjax.layers.activations import Activation, relu
from vcjax.layers.attention.gating import SPATIAL_AXES, apply_gate, compute_bottleneck_width, upcast_feature_map
from vcjax.layers.conv import Conv


class SE(nn.Module):
    """Channel attention computed by a bottleneck MLP from the means of all channels.

    Attributes:
        reduction: Reduction ratio of the bottleneck.
        hidden: Width of the bottleneck. If set, it overrides `reduction`.
        use_bias: Whether both layers have a bias, initialized to zero.
        activation: Activation function between the two layers.
        kernel_init: Initializer of both kernels.
    """

    reduction: int = 16
    hidden: int | None = None
    use_bias: bool = False
    activation: Activation = relu
    kernel_init: initializers.Initializer = initializers.torch_default

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        channels = x.shape[-1]
        conv = functools.partial(
            Conv, use_bias=self.use_bias, kernel_init=self.kernel_init, bias_init=nn.initializers.zeros
        )
        pooled = upcast_feature_map(x).mean(SPATIAL_AXES, keepdims=True)
        hidden = conv(self.hidden or compute_bottleneck_width(channels, self.reduction), name="reduce")(pooled)
        return apply_gate(x, conv(channels, name="expand")(self.activation(hidden)))
