"""Deformable convolution of a small feature map using only matrix products."""

import functools

import einops
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def deformable_conv2d(x: jax.Array, positions: np.ndarray, offsets: jax.Array, kernel: jax.Array) -> jax.Array:
    """Sample `x` with a dense interpolation matrix, so that the gradient needs no atomic additions.

    Args:
        x: `[batch, height, width, in_channels]`. The cost grows with the square of `height * width`.
        positions: `[rows, columns, taps, 2]`, the (row, column) of `x` that each tap reads without its offset.
        offsets: `[batch, rows, columns, taps, 2]`, in at least float32.
        kernel: `[kernel_height, kernel_width, in_channels, out_channels]`.

    Returns:
        `[batch, rows, columns, out_channels]`, in the dtype of `offsets`.
    """
    batch_size, height, width, _ = x.shape
    pixels = x.reshape(batch_size, height * width, -1)

    # To bound memory use, process one kernel row at a time and recompute its samples in the backward pass.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def add_kernel_row(total: jax.Array, kernel_row: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        tap_positions, tap_offsets, tap_kernel = kernel_row
        row_weights = _compute_linear_weights(tap_positions[..., 0], tap_offsets[..., 0], height)
        column_weights = _compute_linear_weights(tap_positions[..., 1], tap_offsets[..., 1], width)
        interpolation = (row_weights[..., :, None] * column_weights[..., None, :]).astype(x.dtype)
        samples = (interpolation.reshape(batch_size, -1, height * width) @ pixels).reshape(len(total), -1)
        return total + samples @ tap_kernel, None

    split_rows = functools.partial(einops.rearrange, pattern="n h w (i j) two -> i n (h w j) two", i=len(kernel))
    kernel_rows = (split_rows(positions[None]), split_rows(offsets), einops.rearrange(kernel, "i j c o -> i (j c) o"))
    zeros = jnp.zeros_like(offsets, shape=(batch_size * len(positions) * positions.shape[1], kernel.shape[-1]))
    return lax.scan(add_kernel_row, zeros, kernel_rows)[0].reshape(*offsets.shape[:3], -1)


def _compute_linear_weights(positions: jax.Array, offsets: jax.Array, size: int) -> jax.Array:
    """Return the linear interpolation weights `[..., size]` for samples at `positions + offsets`.

    At an integer coordinate, the derivative is the forward difference.
    """
    integer_offsets = jnp.floor(offsets)
    distance = jnp.arange(size) - (positions + integer_offsets)[..., None]
    fraction = (offsets - integer_offsets)[..., None]
    return jnp.where(distance == 0, 1 - fraction, jnp.where(distance == 1, fraction, 0))
