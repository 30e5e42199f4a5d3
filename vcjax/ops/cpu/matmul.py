"""Matrix products whose kernel gradient uses the faster operand order on a CPU."""

import jax
from jax import lax


def matmul(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Compute `x @ kernel` as one two-dimensional product, for which XLA's CPU gradients are fastest.

    Args:
        x: `[..., in_features]`.
        kernel: `[in_features, out_features]`.

    Returns:
        `[..., out_features]`.
    """
    return batched_matmul(x.reshape(-1, x.shape[-1]), kernel).reshape(*x.shape[:-1], kernel.shape[-1])


def batched_matmul(rows: jax.Array, kernel: jax.Array) -> jax.Array:
    """Compute `rows @ kernel` for operands with the same leading axes.

    Args:
        rows: `[..., row_count, in_features]`.
        kernel: `[..., in_features, out_features]`.

    Returns:
        `[..., row_count, out_features]`.
    """
    if rows.shape[-2] >= kernel.shape[-2] > kernel.shape[-1]:
        return _matmul_with_transposed_gradient(rows, kernel)
    return rows @ kernel


@jax.custom_jvp
def _matmul_with_transposed_gradient(rows: jax.Array, kernel: jax.Array) -> jax.Array:
    """Compute the kernel's gradient transposed, which is up to twice as fast if that puts its shorter axis first."""
    return rows @ kernel


_matmul_with_transposed_gradient.defjvps(
    lambda d_rows, _, rows, kernel: d_rows @ kernel,
    lambda d_kernel, _, rows, kernel: rows @ lax.optimization_barrier(d_kernel.mT).mT,
)
