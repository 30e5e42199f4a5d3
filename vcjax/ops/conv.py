"""Two-dimensional convolutions that select the fastest implementation for the shape and the platform."""

import einops
import jax
import jax.numpy as jnp
from jax import lax

from vcjax.ops import dispatch
from vcjax.ops.cpu import conv as cpu_conv
from vcjax.ops.cpu import depthwise as cpu_depthwise
from vcjax.ops.cpu import winograd
from vcjax.ops.linear import matmul
from vcjax.ops.padding import pad_to_multiple


def conv2d(
    x: jax.Array, kernel: jax.Array, stride: int = 1, padding: tuple[int, int] = (0, 0), dilation: int = 1
) -> jax.Array:
    """Apply a 2D convolution with PyTorch's padding convention.

    On a CPU, most shapes are computed as matrix products, whose gradients are much faster than those of XLA's
    convolution.

    Args:
        x: `[batch, height, width, channels]`.
        kernel: `[kernel_height, kernel_width, in_channels, out_channels]`. If `in_channels` is less than `channels`,
            the convolution has `channels // in_channels` groups.
        stride: Stride along both spatial axes.
        padding: Number of zero rows and columns added on both sides.
        dilation: Spacing between kernel taps.

    Returns:
        `[batch, out_height, out_width, out_channels]`.
    """
    window = kernel.shape[:2]
    groups = x.shape[-1] // kernel.shape[2]
    if dispatch.cpu_kernels_enabled():
        if (window, stride, padding) == ((3, 3), 1, (dilation, dilation)):
            if dilation > 1:
                return _dilated_conv3x3(x, kernel, dilation)
            if winograd.is_preferred(x, kernel):
                return winograd.conv3x3(x, kernel)
        if dilation == groups == 1:
            if window == (stride, stride) and padding == (0, 0):
                return cpu_conv.patch_conv2d(x, kernel)
            if kernel.shape[3] == stride == 1:
                return cpu_conv.single_output_conv2d(x, kernel, padding)
            if cpu_conv.is_im2col_preferred(kernel, stride):
                return cpu_conv.im2col_conv2d(x, kernel, stride, padding)
    is_pointwise = (*window, stride, groups, *padding) == (1, 1, 1, 1, 0, 0)
    if is_pointwise and dispatch.gpu_optimization_enabled("pointwise_matmul"):
        return matmul(x, kernel[0, 0])  # cuDNN's input gradient would need a transposed copy of the kernel.
    return _reference_conv2d(x, kernel, stride, padding, dilation)


def depthwise_conv2d(x: jax.Array, kernel: jax.Array, stride: int = 1, padding: tuple[int, int] = (0, 0)) -> jax.Array:
    """Convolve each channel with a separate filter.

    Args:
        x: `[batch, height, width, channels]`.
        kernel: `[kernel_height, kernel_width, 1, channels]`, in the dtype of `x`.
        stride: Stride along both spatial axes.
        padding: Number of zero rows and columns added on both sides.

    Returns:
        `[batch, out_height, out_width, channels]`.

    Raises:
        ValueError: If the shapes or dtypes of `x` and `kernel` are incompatible.
    """
    x, kernel = jnp.asarray(x), jnp.asarray(kernel)
    if x.ndim != 4 or kernel.shape[2:] != (1, x.shape[3]) or kernel.dtype != x.dtype:
        raise ValueError(
            "x must be [batch, height, width, channels] and kernel must be [height, width, 1, channels], with the same "
            f"dtype; got x: {x.dtype} {list(x.shape)} and kernel: {kernel.dtype} {list(kernel.shape)}."
        )
    if dispatch.cpu_kernels_enabled() and cpu_depthwise.is_supported(x, kernel, stride, padding):
        return cpu_depthwise.depthwise_conv2d(x, kernel, stride, padding)
    return _reference_conv2d(x, kernel, stride, padding)


def _reference_conv2d(
    x: jax.Array, kernel: jax.Array, stride: int, padding: tuple[int, int], dilation: int = 1
) -> jax.Array:
    return lax.conv_general_dilated(
        x,
        kernel,
        window_strides=(stride, stride),
        padding=[(amount, amount) for amount in padding],
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )


def _dilated_conv3x3(x: jax.Array, kernel: jax.Array, dilation: int) -> jax.Array:
    """Compute a dilated convolution by space-to-batch: undilated, on each subgrid of pixels `dilation` apart."""
    subgrids = pad_to_multiple(x, dilation)
    subgrids = einops.rearrange(subgrids, "n (h i) (w j) c -> (n i j) h w c", i=dilation, j=dilation)
    subgrids = conv2d(subgrids, kernel, padding=(1, 1))
    output = einops.rearrange(subgrids, "(n i j) h w c -> n (h i) (w j) c", i=dilation, j=dilation)
    return output[:, : x.shape[1], : x.shape[2]]
