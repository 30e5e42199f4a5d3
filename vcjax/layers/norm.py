"""Normalization layers with PyTorch's default constants. Statistics are computed in at least float32."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax.layers.initializers import Initializer
from vcjax.ops import collectives
from vcjax.ops.norm import batch_norm, batch_norm_inference, group_norm, layer_norm, masked_batch_norm
from vcjax.ops.precision import get_accumulation_dtype, upcast


def _declare_scale_and_bias(
    module: nn.Module, channels: int, scale_init: Initializer = nn.initializers.ones, use_bias: bool = True
) -> tuple[jax.Array, jax.Array]:
    scale = module.param("scale", scale_init, (channels,))
    bias = module.param("bias", nn.initializers.zeros, (channels,)) if use_bias else jnp.zeros(channels)
    return scale, bias


class NormalizedBatch(NamedTuple):
    """Activations normalized over the global batch, before any affine transform.

    Attributes:
        values: `[..., channels]`, with mean 0 and variance 1.
        mean: Mean before normalization, `[channels]`.
        var: Biased variance before normalization, `[channels]`.
    """

    values: jax.Array
    mean: jax.Array
    var: jax.Array


def normalize_batch(x: jax.Array) -> NormalizedBatch:
    """Normalize activations once for several `BatchNorm` layers that receive the same input.

    Args:
        x: `[..., channels]`.

    Returns:
        The normalized values and their statistics, to pass to `BatchNorm.finish`.
    """
    ones = jnp.ones(x.shape[-1], get_accumulation_dtype(x))
    rows, mean, variance = batch_norm(x.reshape(-1, len(ones)), ones, jnp.zeros_like(ones), BatchNorm.epsilon)
    return NormalizedBatch(rows.reshape(x.shape).astype(x.dtype), mean, variance)


class BatchNorm(nn.Module):
    """Batch normalization over the global batch, matching `torch.nn.BatchNorm2d`.

    Unlike in Flax's `BatchNorm`, the running variance is unbiased.

    Attributes:
        momentum: Weight of the new batch statistics in the running averages. Flax uses the complement.
        epsilon: Added to the variance.
        scale_init: Initializer of the scale.
        use_bias: Whether to add a learned bias.
    """

    momentum: float = 0.1
    epsilon: float = 1e-5
    scale_init: Initializer = nn.initializers.ones
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False, mask: jax.Array | None = None) -> jax.Array:
        """Normalize each channel.

        Args:
            x: `[batch, ..., channels]`.
            train: Whether to use the batch statistics and update the running statistics.
            mask: Optional `[batch]`, false for padding, which is excluded from the statistics.

        Returns:
            An array with the shape and dtype of `x`.
        """
        channels = x.shape[-1]
        scale, bias = _declare_scale_and_bias(self, channels, self.scale_init, self.use_bias)
        running_stats = self._declare_running_stats(channels)
        if not train:
            running_mean, running_var = running_stats
            return batch_norm_inference(x, running_mean.value, scale / jnp.sqrt(running_var.value + self.epsilon), bias)
        rows = x.reshape(-1, channels)
        dtype = get_accumulation_dtype(x)
        scale, bias = scale.astype(dtype), bias.astype(dtype)
        if mask is None:
            rows, mean, variance = batch_norm(rows, scale, bias, self.epsilon)
            row_count = len(rows)
        else:
            row_mask = mask.repeat(len(rows) // len(mask))
            rows, mean, variance, row_count = masked_batch_norm(rows, row_mask, scale, bias, self.epsilon)
        self._update_running_stats(running_stats, mean, variance, row_count)
        return rows.reshape(x.shape).astype(x.dtype)

    @nn.compact
    def finish(self, batch: NormalizedBatch) -> jax.Array:
        """Apply the affine transform to already normalized activations, and update the running statistics.

        Args:
            batch: The result of `normalize_batch(x)`.

        Returns:
            The same result as calling the layer on `x` with `train=True`.
        """
        x, channels = batch.values, len(batch.mean)
        scale, bias = _declare_scale_and_bias(self, channels, self.scale_init, self.use_bias)
        self._update_running_stats(self._declare_running_stats(channels), batch.mean, batch.var, x.size // channels)
        return (upcast(x) * scale + bias).astype(x.dtype)

    @nn.nowrap
    def _declare_running_stats(self, channels: int) -> tuple[Any, Any]:
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, channels)
        running_var = self.variable("batch_stats", "var", jnp.ones, channels)
        return running_mean, running_var

    @nn.nowrap
    def _update_running_stats(
        self, running_stats: tuple[Any, Any], mean: jax.Array, variance: jax.Array, rows_per_device: Any
    ) -> None:
        if self.is_initializing():
            return
        row_count = rows_per_device * collectives.get_device_count()
        unbiased_variance = variance * (row_count / jnp.maximum(row_count - 1, 1))
        for variable, value in zip(running_stats, (mean, unbiased_variance), strict=True):
            variable.value += self.momentum * (value - variable.value)


class LayerNorm(nn.Module):
    """Layer normalization over the last axis.

    Attributes:
        epsilon: Added to the variance. The default is that of timm's ViT.
    """

    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale, bias = _declare_scale_and_bias(self, x.shape[-1])
        return layer_norm(x, scale, bias, self.epsilon).astype(x.dtype)


class GroupNorm(nn.Module):
    """Group normalization of each example of `[batch, ..., channels]`.

    Attributes:
        groups: Number of groups of consecutive channels. Must divide the channel count.
        epsilon: Added to the variance.
    """

    groups: int
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        channels = x.shape[-1]
        if channels % self.groups:
            raise ValueError(f"groups={self.groups} must divide the number of input channels ({channels}).")
        scale, bias = _declare_scale_and_bias(self, channels)
        rows = x.reshape(x.shape[0], -1, channels)
        return group_norm(rows, scale, bias, self.groups, self.epsilon).reshape(x.shape).astype(x.dtype)
