"""The two feature fusion modules of the re-identification paper."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax import ops
from vcjax.layers import initializers
from vcjax.layers.activations import relu
from vcjax.layers.attention.multiscale import MultiScaleSpatialGate
from vcjax.layers.conv import ConvNormAct
from vcjax.layers.deformable import DeformableConv
from vcjax.layers.norm import BatchNorm
from vcjax.ops.precision import broadcast_and_cast


class WeightedPyramid(nn.Module):
    """Fusion of a backbone's feature maps into one, with learned level weights (Eqs. 8 to 10).

    Each feature map is max-pooled, projected and added to the next. Each sum is then gated, average-pooled and
    projected, and the results are combined with learned softmax weights.

    Attributes:
        features: Number of output channels.
    """

    features: int

    @nn.compact
    def __call__(self, maps: Sequence[jax.Array], *, train: bool = False) -> jax.Array:
        """Fuse feature maps.

        Args:
            maps: NHWC feature maps, finest first. Each has the size of the previous one, or half of it, rounded up
                or down.
            train: Whether `BatchNorm` uses the batch statistics.

        Returns:
            `[batch, height, width, features]`, at the size of the last feature map.
        """
        level_weights = jax.nn.softmax(self.param("levels", nn.initializers.zeros, (len(maps),)))
        merged = [maps[0]]
        for level, x in enumerate(maps[1:], 2):
            finer = _downsample_to(merged[-1], x.shape[1], x.shape[2])
            lateral = ConvNormAct(
                x.shape[-1], activation=None, scale_init=nn.initializers.zeros, name=f"lateral{level}"
            )
            merged.append(x + lateral(finer, train=train))

        _, height, width, _ = maps[-1].shape
        terms = []
        for level, x in enumerate(merged, 1):
            x = ops.adaptive_avg_pool(MultiScaleSpatialGate(name=f"gate{level}")(x), (height, width))
            x = ConvNormAct(self.features, activation=None, name=f"project{level}")(x, train=train)
            terms.append(broadcast_and_cast(x, level_weights[level - 1]) * x)
        return sum(terms[1:], terms[0])


def _downsample_to(x: jax.Array, height: int, width: int) -> jax.Array:
    """Max-pool `x` by a factor of 2 and crop it to the given size, unless it already has that size."""
    if x.shape[1:3] == (height, width):
        return x
    return ops.max_pool(ops.pad_to_multiple(x, 2, "edge"), 2, 2)[:, :height, :width]


class ComplementaryFusion(nn.Module):
    """Concatenation of a feature map with the outputs of several branches (Fig. 4).

    A branch is a dilated 3x3 convolution followed by a deformable convolution, each with `BatchNorm` and ReLU. The
    layer maps `[batch, height, width, channels]` to `[batch, height, width, (1 + len(branches)) * channels]`.

    Attributes:
        branches: The dilation and the deformable kernel size of each branch.
    """

    branches: tuple[tuple[int, int], ...] = ((2, 1), (3, 3), (4, 5))

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        channels, kernel_init = x.shape[-1], initializers.kaiming_fan_out
        outputs = [x]
        for branch, (dilation, kernel_size) in enumerate(self.branches, 1):
            y = ConvNormAct(channels, 3, dilation=dilation, name=f"dilated{branch}")(x, train=train)
            y = DeformableConv(channels, kernel_size, kernel_init=kernel_init, name=f"deformable{branch}")(y)
            outputs.append(relu(BatchNorm(name=f"norm{branch}")(y, train=train)))
        return jnp.concatenate(outputs, axis=-1)
