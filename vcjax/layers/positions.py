"""Position encodings for attention: learned embedding grids and relative position biases."""

import einops
import jax
import jax.numpy as jnp
import numpy as np

from vcjax.preprocessing import Size


def resample_grid(grid: jax.Array, size: Size) -> jax.Array:
    """Resize a grid of embeddings by antialiased bicubic interpolation, as timm resamples position embeddings.

    Args:
        grid: `[rows, columns, width]`.
        size: Output `(rows, columns)`.

    Returns:
        `[*size, width]`.
    """
    if grid.shape[:2] == size:
        return grid
    return jax.image.resize(grid, (*size, grid.shape[2]), "bicubic", antialias=True)


def compute_relative_offsets(length: int, stride: int = 1) -> np.ndarray:
    """Compute the query position minus the key position for all pairs along one spatial axis.

    Args:
        length: Number of keys along the axis.
        stride: Distance between consecutive queries.

    Returns:
        `[queries, keys]` integers.
    """
    return np.arange(0, length, stride)[:, None] - np.arange(length)


def gather_relative_bias(table: jax.Array, row_indices: np.ndarray, column_indices: np.ndarray) -> jax.Array:
    """Gather the attention bias of every query-key pair from a table.

    Args:
        table: `[table_rows, table_columns, heads]`.
        row_indices: `[query_rows, key_rows]` indices into the table's rows.
        column_indices: `[query_columns, key_columns]` indices into the table's columns.

    Returns:
        `[1, heads, queries, keys]`, with queries and keys in row-major order.
    """
    bias = jnp.asarray(table)[row_indices][:, :, column_indices]
    return einops.rearrange(bias, "qr kr qc kc h -> 1 h (qr qc) (kr kc)")


def gather_window_bias(table: jax.Array, window: Size) -> jax.Array:
    """Gather the relative position bias of an attention window.

    Args:
        table: `[table_rows, table_columns, heads]`, with offset 0 at its center. It may be larger than required.
        window: The `(rows, columns)` of the window.

    Returns:
        `[1, heads, tokens, tokens]`.
    """
    row_indices = compute_relative_offsets(window[0]) + table.shape[0] // 2
    column_indices = compute_relative_offsets(window[1]) + table.shape[1] // 2
    return gather_relative_bias(table, row_indices, column_indices)
