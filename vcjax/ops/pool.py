"""Pooling of NHWC feature maps, with PyTorch's padding, rounding and tie-breaking."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from vcjax.ops import dispatch
from vcjax.ops.gpu import pool as gpu_pool
from vcjax.ops.precision import get_accumulation_dtype
from vcjax.ops.windows import extract_window_taps
from vcjax.preprocessing import Size, to_size


def max_pool(x: jax.Array, window: int, stride: int, padding: int = 0) -> jax.Array:
    """Take the maximum of each window. Among tied values, the first receives the gradient.

    Args:
        x: `[batch, height, width, channels]`.
        window: Side length of the square window.
        stride: Stride along both spatial axes.
        padding: Number of `-inf` rows and columns added on both sides.

    Returns:
        `[batch, out_height, out_width, channels]`.
    """
    if dispatch.reference_ops_enabled():
        pad_widths = ((0, 0), (padding, padding), (padding, padding), (0, 0))
        return lax.reduce_window(x, -np.inf, lax.max, (1, window, window, 1), (1, stride, stride, 1), pad_widths)
    if (window, padding) == (stride, 0) and dispatch.gpu_optimization_enabled("indexed_max_pool"):
        return gpu_pool.max_pool(x, window)
    if window == stride and dispatch.targets_cpu():
        # Without the barrier, XLA fuses the gradient of a preceding activation into a scalar loop.
        x = lax.optimization_barrier(x)
    # Slices avoid the gradient of `reduce_window`, which is a scalar loop on a CPU and a scatter on a GPU.
    for axis in (2, 1):
        x = functools.reduce(_select_maximum, extract_window_taps(x, axis, window, stride, padding, -np.inf))
    return x


def avg_pool(x: jax.Array, window: int, stride: int, padding: int = 0) -> jax.Array:
    """Take the mean of each window.

    Args:
        x: `[batch, height, width, channels]`.
        window: Side length of the square window.
        stride: Stride along both spatial axes.
        padding: Number of zero rows and columns added on both sides. They are included in the mean.

    Returns:
        `[batch, out_height, out_width, channels]`.
    """
    for axis in (2, 1):
        x = functools.reduce(jnp.add, extract_window_taps(x, axis, window, stride, padding))
    return x / window**2


def adaptive_avg_pool(x: jax.Array, size: int | Size) -> jax.Array:
    """Average over possibly overlapping windows to produce a feature map of a given size.

    Args:
        x: `[batch, height, width, channels]`.
        size: Output side length or `(height, width)`, which may be smaller or larger than that of `x`.

    Returns:
        `[batch, *size, channels]`.
    """
    for axis in (2, 1):
        in_length, out_length = x.shape[axis], to_size(size)[axis - 1]
        if in_length % out_length == 0:
            window = in_length // out_length
            x = functools.reduce(jnp.add, extract_window_taps(x, axis, window, window, 0)) / window
        else:
            means = []
            for index in range(out_length):
                start = index * in_length // out_length
                end = ((index + 1) * in_length + out_length - 1) // out_length
                means.append(lax.slice_in_dim(x, start, end, axis=axis).mean(axis))
            x = jnp.stack(means, axis)
    return x


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def reduce_max(x: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    """Take the maximum along `axes`. The gradient is split evenly among tied values, as in `torch.amax`.

    Args:
        x: Floating-point array.
        axes: Axes to reduce.

    Returns:
        The maxima, with the reduced axes kept at length 1.
    """
    return x.max(axes, keepdims=True)


@reduce_max.defjvp
def _reduce_max_jvp(
    axes: tuple[int, ...], primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    (x,), (tangent,) = primals, tangents
    maximum = reduce_max(x, axes)
    # On a CPU, XLA stores the mask before summing it, so the mask is float16. The barriers preserve that dtype, and
    # prevent XLA from also storing the mask for the comparison in the return statement.
    barrier = lax.optimization_barrier if dispatch.targets_cpu() else lambda value: value
    mask = barrier((x == barrier(maximum)).astype(jnp.float16))
    tie_count = mask.sum(axes, get_accumulation_dtype(x), keepdims=True)
    weight = jnp.where(tie_count > 0, 1 / tie_count, 0).astype(x.dtype)
    return maximum, (tangent * jnp.where(x == maximum, weight, 0)).sum(axes, keepdims=True)


def _select_maximum(first: jax.Array, second: jax.Array) -> jax.Array:
    """Return the elementwise maximum, propagating NaN and selecting `first` on ties."""
    return jnp.where((second > first) | jnp.isnan(second), second, first)
