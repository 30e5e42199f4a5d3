"""Ungrouped, undilated convolutions computed as matrix products."""

import functools

import einops
import jax
import jax.numpy as jnp

from vcjax.ops.cpu.matmul import matmul
from vcjax.ops.windows import extract_window_taps


def patch_conv2d(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolve non-overlapping patches: the stride equals the kernel size, and there is no padding.

    Args:
        x: `[batch, height, width, in_channels]`.
        kernel: `[size, size, in_channels, out_channels]`.

    Returns:
        `[batch, height // size, width // size, out_channels]`.
    """
    size = len(kernel)
    x = x[:, : x.shape[1] // size * size, : x.shape[2] // size * size]
    patches = einops.rearrange(x, "n (h i) (w j) c -> n h w (i j c)", i=size, j=size)
    return matmul(patches, kernel.reshape(-1, kernel.shape[-1]))


def single_output_conv2d(x: jax.Array, kernel: jax.Array, padding: tuple[int, int]) -> jax.Array:
    """Convolve to one output channel with stride 1.

    There are no output channels to vectorize over, so this vectorizes over image columns. A matrix product sums over
    the kernel's columns, and shifted slices sum over its rows.

    Args:
        x: `[batch, height, width, in_channels]`.
        kernel: `[kernel_height, kernel_width, in_channels, 1]`.
        padding: Number of zero rows and columns added on both sides.

    Returns:
        `[batch, out_height, out_width, 1]`.
    """
    kernel = kernel[..., 0]
    kernel_height, kernel_width, _ = kernel.shape
    planes = jnp.pad(jnp.moveaxis(x, 3, 1), ((0, 0), (0, 0), *((amount, amount) for amount in padding)))
    out_height, out_width = planes.shape[2] - kernel_height + 1, planes.shape[3] - kernel_width + 1
    shifted = jnp.stack([planes[..., j : j + out_width] for j in range(kernel_width)], axis=1)
    # With one product per example, the kernel's gradient is not a single long reduction on one core.
    kernels = einops.repeat(kernel, "i j c -> n i (j c)", n=len(x))
    row_sums = kernels @ einops.rearrange(shifted, "n j c h w -> n (j c) (h w)")
    row_sums = row_sums.reshape(len(x), kernel_height, -1, out_width)
    return functools.reduce(jnp.add, (row_sums[:, i, i : i + out_height] for i in range(kernel_height)))[..., None]


def is_im2col_preferred(kernel: jax.Array, stride: int) -> bool:
    """Return whether `im2col_conv2d` is faster than XLA's convolution for an HWIO `kernel` and `stride`."""
    height, width, in_channels, out_channels = kernel.shape
    is_wide_stem = in_channels <= 3 and out_channels >= 32
    return height * width <= 5 or (stride > 1 and (height * width <= 9 or is_wide_stem))


def im2col_conv2d(x: jax.Array, kernel: jax.Array, stride: int, padding: tuple[int, int]) -> jax.Array:
    """Convolve by copying every window into a row of a matrix (im2col).

    Args:
        x: `[batch, height, width, in_channels]`.
        kernel: `[kernel_height, kernel_width, in_channels, out_channels]`.
        stride: Stride along both spatial axes.
        padding: Number of zero rows and columns added on both sides.

    Returns:
        `[batch, out_height, out_width, out_channels]`.
    """
    kernel_height, kernel_width, _, out_channels = kernel.shape
    rows = extract_window_taps(x, 1, kernel_height, stride, padding[0])
    taps = [extract_window_taps(row, 2, kernel_width, stride, padding[1]) for row in rows]
    patches = jnp.stack([jnp.concatenate(row_taps, axis=-1) for row_taps in taps], axis=-2)
    return matmul(patches.reshape(*patches.shape[:3], -1), kernel.reshape(-1, out_channels))
