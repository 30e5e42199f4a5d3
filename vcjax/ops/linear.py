"""The matrix product of dense layers and pointwise convolutions."""

import jax
from jax import lax

from vcjax.ops import dispatch
from vcjax.ops.cpu import matmul as cpu_matmul


def matmul(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Compute `x @ kernel` as one two-dimensional product.

    Args:
        x: `[..., in_features]`.
        kernel: `[in_features, out_features]`.

    Returns:
        `[..., out_features]`.
    """
    if dispatch.cpu_kernels_enabled():
        return cpu_matmul.matmul(x, kernel)
    rows = x.reshape(-1, x.shape[-1]) @ kernel
    if x.shape[1:-1] == (1, 1) and dispatch.gpu_optimization_enabled("packed_state"):
        # The barrier makes XLA fuse a channel gate's bias with the activation. In a cuBLAS epilogue, the bias would
        # first have to be copied out of the packed buffer.
        rows = lax.optimization_barrier(rows)
    return rows.reshape(*x.shape[:-1], kernel.shape[-1])
