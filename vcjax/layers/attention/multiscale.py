"""The multi-scale attention of the re-identification paper."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax import ops
from vcjax.layers import initializers
from vcjax.layers.attention.gating import CHANNEL_AXES, SPATIAL_AXES, apply_gate, compute_mean_and_max, require_odd_size
from vcjax.layers.conv import Conv


class _MultiScaleConv(nn.Module):
    """Sum of single-channel convolutions of several sizes, computed as one convolution with the summed kernels."""

    kernel_sizes: tuple[int, ...]
    one_dimensional: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        max_width = max(map(require_odd_size, self.kernel_sizes))
        max_height = 1 if self.one_dimensional else max_width
        summed_kernel = jnp.zeros((max_height, max_width, 1, 1))
        for width in sorted(set(self.kernel_sizes)):
            height = 1 if self.one_dimensional else width
            kernel = self.param(f"size{width}", initializers.torch_default, (height, width, 1, 1))
            top, left = (max_height - height) // 2, (max_width - width) // 2
            summed_kernel += jnp.pad(kernel, ((top, top), (left, left), (0, 0), (0, 0)))
        return ops.conv2d(x, summed_kernel.astype(x.dtype), padding=(max_height // 2, max_width // 2))


class MultiScaleSpatialGate(nn.Module):
    """Spatial attention from the channel mean and maximum, convolved at several kernel sizes (Eqs. 2 and 3).

    Attributes:
        kernel_sizes: Sizes of the convolutions, whose outputs are summed. All must be odd.
    """

    kernel_sizes: tuple[int, ...] = (1, 3, 5, 7)

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        pooled = jnp.concatenate(compute_mean_and_max(x, CHANNEL_AXES), axis=-1)
        saliency = Conv(1, name="merge")(pooled)
        return apply_gate(x, _MultiScaleConv(self.kernel_sizes, name="scales")(saliency))


class MultiScaleAttention(nn.Module):
    """Channel attention from the pooled neighboring channels of the spatially gated feature map (Eqs. 1 and 4).

    Attributes:
        kernel_sizes: Kernel sizes of both the spatial and the channel attention. All must be odd.
        sequential: Whether to apply the channel gate to the spatially gated feature map, like CBAM's sequential
            gates, instead of to the input.
    """

    kernel_sizes: tuple[int, ...] = (1, 3, 5, 7)
    sequential: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        gated = MultiScaleSpatialGate(self.kernel_sizes, name="spatial")(x)
        mean, maximum = compute_mean_and_max(gated, SPATIAL_AXES)
        channel_conv = _MultiScaleConv(self.kernel_sizes, one_dimensional=True, name="channel")
        logits = channel_conv((mean + maximum).swapaxes(2, 3)).swapaxes(2, 3)
        return apply_gate(gated if self.sequential else x, logits)
