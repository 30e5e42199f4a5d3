"""PyTorch's bicubic interpolation, whose kernel and border handling differ from those of `jax.image.resize`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from vcjax.ops.precision import upcast
from vcjax.preprocessing import Size

_CUBIC_COEFFICIENT = -0.75


def resize_bicubic(x: jax.Array, size: Size) -> jax.Array:
    """Resize a feature map by bicubic interpolation, without antialiasing.

    Args:
        x: `[batch, height, width, channels]`.
        size: Output `(height, width)`.

    Returns:
        `[batch, *size, channels]`, in the dtype of `x`.
    """
    y = upcast(x)
    for axis, out_length in enumerate(size, 1):
        if y.shape[axis] != out_length:
            indices, weights = _compute_cubic_taps(y.shape[axis], out_length)
            weights = weights.astype(y.dtype).reshape(4, out_length, *[1] * (3 - axis))
            taps = [jnp.take(y, tap_indices, axis, mode="clip") for tap_indices in indices]
            y = functools.reduce(jnp.add, map(jnp.multiply, taps, weights))
    return y.astype(x.dtype)


def _compute_cubic_taps(in_length: int, out_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the input indices and the weights of every output position, both `[4, out_length]`."""
    centers = (np.arange(out_length) + 0.5) * in_length / out_length - 0.5
    indices = np.floor(centers).astype(int) + np.arange(-1, 3)[:, None]
    distances = np.abs(indices - centers)
    inner_factor = (_CUBIC_COEFFICIENT + 2) * distances**2 - distances - 1
    outer_factor = _CUBIC_COEFFICIENT * (distances - 2) ** 2
    return indices, np.where(distances <= 1, inner_factor, outer_factor) * (distances - 1)
