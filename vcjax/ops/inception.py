"""The convolutions of IND-ViT's Inception D block."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from vcjax.ops import dispatch
from vcjax.ops.conv import conv2d
from vcjax.ops.pool import avg_pool

# Up to this many input channels, the block is memory-bound on tensor cores even as one dense 5x5 convolution.
_MAX_COMPOSED_CHANNELS = 64


def inception_conv2d(
    x: jax.Array, pointwise: jax.Array, row_kernels: Sequence[jax.Array], column_kernels: Sequence[jax.Array]
) -> jax.Array:
    """Apply a 1x1 convolution and then a different branch to each quarter of its output channels.

    The branches are the identity, two spatially separable convolutions and a 3x3 average pooling.

    Args:
        x: `[batch, height, width, in_channels]`.
        pointwise: `[1, 1, in_channels, features]`. One convolution serves all four branches, because it commutes
            with the average pooling.
        row_kernels: Two kernels `[1, size, features / 4, features / 4]`, with sizes 3 and 5.
        column_kernels: Two kernels `[size, 1, features / 4, features / 4]`, with sizes 3 and 5.

    Returns:
        `[batch, height, width, features]`.
    """

    def convolve(y: jax.Array, kernel: jax.Array) -> jax.Array:
        return conv2d(y, kernel.astype(y.dtype), padding=(kernel.shape[0] // 2, kernel.shape[1] // 2))

    is_memory_bound = x.dtype.itemsize == 2 and x.shape[-1] <= _MAX_COMPOSED_CHANNELS
    if is_memory_bound and dispatch.gpu_optimization_enabled("composed_inception"):
        return convolve(x, compose_kernel(pointwise, row_kernels, column_kernels))
    identity, *separable_inputs, pool_input = jnp.split(convolve(x, pointwise), 4, axis=-1)
    separable_outputs = [
        convolve(convolve(y, row_kernel), column_kernel)
        for y, row_kernel, column_kernel in zip(separable_inputs, row_kernels, column_kernels, strict=True)
    ]
    return jnp.concatenate([identity, *separable_outputs, avg_pool(pool_input, 3, 1, padding=1)], axis=-1)


def compose_kernel(
    pointwise: jax.Array, row_kernels: Sequence[jax.Array], column_kernels: Sequence[jax.Array]
) -> jax.Array:
    """Compose the kernels of `inception_conv2d`, which is linear, into one equivalent 5x5 kernel.

    Args:
        pointwise: `[1, 1, in_channels, features]`.
        row_kernels: The 1x3 and the 1x5 kernel.
        column_kernels: The 3x1 and the 5x1 kernel.

    Returns:
        `[5, 5, in_channels, features]`.
    """
    width = pointwise.shape[-1] // 4
    identity = jnp.eye(width, dtype=pointwise.dtype)

    def stack_branches(kernels: Sequence[jax.Array]) -> jax.Array:
        """Return the one-dimensional filters of the four branches, `[4, 5, width, width]`."""
        branches = [
            identity[None],
            *(kernel.reshape(-1, width, width) for kernel in kernels),
            jnp.stack([identity / 3] * 3),
        ]
        return jnp.stack([jnp.pad(taps, (((5 - len(taps)) // 2,) * 2, (0, 0), (0, 0))) for taps in branches])

    rows = jnp.einsum("cpa,pjab->pjcb", pointwise.reshape(-1, 4, width), stack_branches(row_kernels))
    return jnp.einsum("pjcb,pibd->ijcpd", rows, stack_branches(column_kernels)).reshape(5, 5, -1, 4 * width)
