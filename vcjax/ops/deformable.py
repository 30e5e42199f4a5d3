"""Deformable convolution (Dai et al., 2017)."""

import functools

import einops
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from vcjax.ops import dispatch
from vcjax.ops.gpu import deformable as gpu_deformable
from vcjax.ops.precision import upcast

_MAX_DENSE_PIXELS = 1024


def deformable_conv2d(
    x: jax.Array,
    offsets: jax.Array,
    kernel: jax.Array,
    stride: int = 1,
    padding: tuple[int, int] = (0, 0),
    dilation: int = 1,
) -> jax.Array:
    """Apply a 2D convolution with a separate sampling offset for every tap of every output pixel (Eq. 2).

    Args:
        x: `[batch, height, width, in_channels]`. Samples outside the feature map are zero.
        offsets: `[batch, out_height, out_width, 2 * taps]`, in pixels. As in torchvision, the taps are in row-major
            order, and each has a vertical offset followed by a horizontal offset.
        kernel: `[kernel_height, kernel_width, in_channels, out_channels]`.
        stride: Stride along both spatial axes.
        padding: Number of zero rows and columns added on both sides.
        dilation: Spacing between kernel taps.

    Returns:
        `[batch, out_height, out_width, out_channels]`, in the dtype of `x`.

    Raises:
        ValueError: If the shape of `offsets` does not match the output size and the kernel.
    """
    window = kernel.shape[:2]
    output_size = [
        (length + 2 * amount - dilation * (tap_count - 1) - 1) // stride + 1
        for length, amount, tap_count in zip(x.shape[1:3], padding, window, strict=True)
    ]
    expected_shape = (x.shape[0], *output_size, 2 * window[0] * window[1])
    if offsets.shape != expected_shape:
        raise ValueError(f"offsets must have shape {list(expected_shape)}; got {list(offsets.shape)}.")
    tap_positions = dilation * np.indices(window).reshape(2, -1).T - padding
    positions = stride * np.moveaxis(np.indices(output_size), 0, -1)[:, :, None] + tap_positions
    offsets = upcast(offsets).reshape(x.shape[0], *positions.shape)
    is_small = x.shape[1] * x.shape[2] <= min(2 * x.shape[3], _MAX_DENSE_PIXELS)
    if is_small and x.dtype.itemsize == 2 and dispatch.gpu_optimization_enabled("dense_deformable"):
        return gpu_deformable.deformable_conv2d(x, positions, offsets, kernel).astype(x.dtype)
    return _gather_and_convolve(x, positions, offsets, kernel).astype(x.dtype)


def _gather_and_convolve(x: jax.Array, positions: np.ndarray, offsets: jax.Array, kernel: jax.Array) -> jax.Array:
    """Sample `x` at `positions + offsets` with gathers, and accumulate the products with `kernel`."""
    padded = jnp.pad(upcast(x), ((0, 0), (1, 1), (1, 1), (0, 0)))
    pixels = padded.reshape(-1, x.shape[-1])
    indices, weights = _compute_bilinear_corners(positions + 1, offsets, np.array(padded.shape[1:3]))

    # Process one tap at a time and recompute its samples in the backward pass. For a 5x5 kernel, the samples of all
    # taps would take 100 times the memory of the feature map.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def add_tap(total: jax.Array, tap: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        corner_indices, corner_weights, tap_kernel = tap
        terms = (
            pixels.at[index].get(mode="promise_in_bounds") * weight[:, None]
            for index, weight in zip(corner_indices, corner_weights, strict=True)
        )
        samples = functools.reduce(jnp.add, terms).astype(x.dtype)
        return total + jnp.matmul(samples, tap_kernel, preferred_element_type=total.dtype), None

    zeros = jnp.zeros_like(pixels, shape=(indices.shape[-1], kernel.shape[-1]))
    total, _ = lax.scan(add_tap, zeros, (indices, weights, kernel.reshape(-1, *kernel.shape[2:])))
    return total.reshape(*offsets.shape[:3], -1)


def _compute_bilinear_corners(
    positions: np.ndarray, offsets: jax.Array, size: np.ndarray
) -> tuple[jax.Array, jax.Array]:
    """Return the flat indices and bilinear weights of the four pixels around `positions + offsets` (Eqs. 3 and 4).

    Both are `[taps, 4, output_pixels]`. Coordinates outside `size` are clipped to the border, which the caller fills
    with zeros. At an integer coordinate the derivative is the forward difference, as in torchvision.
    """
    corners = np.indices((2, 2)).reshape(2, 4).T
    integer_offsets = jnp.floor(offsets)[..., None, :]
    coordinates = (integer_offsets + (positions[..., None, :] + corners)).clip(0, size - 1).astype(int)
    row, column = jnp.moveaxis(coordinates, -1, 0)
    fractions = offsets[..., None, :] - integer_offsets
    row_weights, column_weights = jnp.moveaxis(jnp.where(corners, fractions, 1 - fractions), -1, 0)
    indices = (jnp.arange(offsets.shape[0]).reshape(-1, 1, 1, 1, 1) * size[0] + row) * size[1] + column
    pattern = "n h w tap corner -> tap corner (n h w)"
    return einops.rearrange(indices, pattern), einops.rearrange(row_weights * column_weights, pattern)
