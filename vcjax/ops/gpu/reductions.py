"""Row reductions of several arrays in two kernel launches.

XLA splits a long sum over rows into partial sums and their total. It fuses the partial sums of arrays with a common
input, but launches a kernel for each total. Here the partial sums are stacked, so that one kernel gives all totals.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

_MAX_UNSPLIT_ROWS = 2048


def sum_rows(arrays: Sequence[jax.Array]) -> Sequence[jax.Array]:
    """Sum several arrays over their rows.

    Args:
        arrays: Arrays of the same shape, `[..., row_count, channels]`.

    Returns:
        One `[..., channels]` sum per array.
    """
    *batch_shape, row_count, channels = arrays[0].shape
    if (chunk_count := _get_chunk_count(row_count)) == 1:
        return [array.sum(-2) for array in arrays]
    partial_sums = [array.reshape(*batch_shape, chunk_count, -1, channels).sum(-2) for array in arrays]
    return jnp.unstack(jnp.stack(partial_sums).sum(-2))


def broadcast_rows(vectors: Sequence[jax.Array], row_count: int) -> Sequence[jax.Array]:
    """Broadcast several vectors to rows, such that the gradient is computed like `sum_rows`.

    Args:
        vectors: Arrays of the same shape, `[..., channels]`.
        row_count: Number of rows to broadcast to.

    Returns:
        One `[..., row_count, channels]` array per vector.
    """
    *batch_shape, channels = vectors[0].shape
    shape = *batch_shape, row_count, channels
    if (chunk_count := _get_chunk_count(row_count)) == 1:
        return [jnp.broadcast_to(vector[..., None, :], shape) for vector in vectors]
    chunks = jnp.broadcast_to(jnp.stack(vectors)[..., None, :], (len(vectors), *batch_shape, chunk_count, channels))
    chunked_shape = *batch_shape, chunk_count, row_count // chunk_count, channels
    return [jnp.broadcast_to(chunk[..., None, :], chunked_shape).reshape(shape) for chunk in jnp.unstack(chunks)]


def _get_chunk_count(row_count: int) -> int:
    """Return the largest divisor of `row_count` up to its square root, which balances the two kernels."""
    if row_count <= _MAX_UNSPLIT_ROWS:
        return 1
    return next(count for count in range(math.isqrt(row_count), 0, -1) if row_count % count == 0)
