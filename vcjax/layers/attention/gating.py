"""Pooling and gating functions common to the attention blocks."""

import jax
import jax.numpy as jnp

from vcjax import ops
from vcjax.ops.precision import broadcast_and_cast, upcast

SPATIAL_AXES = (1, 2)
CHANNEL_AXES = (3,)


def upcast_feature_map(x: jax.Array) -> jax.Array:
    """Return the NHWC feature map `x` in at least float32.

    Raises:
        ValueError: If `x` does not have four axes.
    """
    if x.ndim != 4:
        raise ValueError(f"x must have shape [batch, height, width, channels]; got {list(x.shape)}.")
    return upcast(x)


def compute_mean_and_max(x: jax.Array, axes: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """Apply global average pooling and global max pooling.

    Args:
        x: `[batch, height, width, channels]`.
        axes: Axes to reduce.

    Returns:
        The mean and the maximum in at least float32, with the reduced axes kept at length 1.
    """
    x = upcast_feature_map(x)
    return x.mean(axes, keepdims=True), ops.reduce_max(x, axes)


def compute_sample_variance(centered: jax.Array) -> jax.Array:
    """Compute the unbiased variance over the spatial axes.

    Args:
        centered: `[batch, height, width, channels]`, with the spatial mean already subtracted.

    Returns:
        `[batch, 1, 1, channels]`. The variance of a single pixel is 0.
    """
    pixel_count = centered.shape[1] * centered.shape[2]
    return jnp.square(centered).sum(SPATIAL_AXES, keepdims=True) / max(pixel_count - 1, 1)


def compute_bottleneck_width(channels: int, reduction: int) -> int:
    """Return `channels // reduction`, but at least 1."""
    return max(channels // reduction, 1)


def require_odd_size(kernel_size: int) -> int:
    """Return `kernel_size` unchanged.

    Raises:
        ValueError: If `kernel_size` is even.
    """
    if kernel_size % 2 == 0:
        raise ValueError(f"The kernel size of an attention block must be odd; got kernel_size={kernel_size}.")
    return kernel_size


def apply_gate(x: jax.Array, logits: jax.Array) -> jax.Array:
    """Multiply a feature map by a sigmoid gate.

    Args:
        x: Feature map.
        logits: Logits of the gate, broadcastable to the shape of `x`.

    Returns:
        `x * sigmoid(logits)`, in the dtype of `x`.
    """
    return x * broadcast_and_cast(x, jax.nn.sigmoid(logits))
