"""3x3 convolution by Winograd's F(4x4, 3x3) algorithm, which needs a quarter of the multiplications.

Every transform is a single matrix product, the operation that XLA runs most efficiently on a CPU. In float32, the
result differs from direct convolution by about 5e-6 of the largest output.
"""

import math

import einops
import jax
import jax.numpy as jnp
import numpy as np

from vcjax.ops.cpu.matmul import batched_matmul

_TILE_SIZE = 4
_WINDOW_SIZE = _TILE_SIZE + 2
# These points give a smaller rounding error than the conventional 0, ±1, ±2.
_INTERPOLATION_POINTS = (0.0, 0.75, -0.75, 1.5, -1.5)
# Below these limits, the transforms cost more than the smaller products save.
_MIN_CHANNELS = 32
_MIN_TILES = 32


def _build_evaluation_matrix(coefficient_count: int) -> np.ndarray:
    """Return the matrix that evaluates a polynomial at `_INTERPOLATION_POINTS` and at infinity."""
    vandermonde = np.vander(_INTERPOLATION_POINTS, coefficient_count, increasing=True)
    return np.vstack([vandermonde, np.eye(coefficient_count)[-1]])


_INPUT_TRANSFORM, _KERNEL_TRANSFORM, _OUTPUT_TRANSFORM = (
    np.kron(transform, transform)
    for transform in (
        np.linalg.inv(_build_evaluation_matrix(_WINDOW_SIZE)).T,
        _build_evaluation_matrix(3),
        _build_evaluation_matrix(_TILE_SIZE).T,
    )
)


def is_preferred(x: jax.Array, kernel: jax.Array) -> bool:
    """Return whether `conv3x3` is accurate enough and faster than the alternatives for NHWC `x` and HWIO `kernel`."""
    if x.dtype.itemsize < 4:
        return False
    if x.shape[-1] // kernel.shape[2] > 1:  # A grouped convolution.
        return True
    tile_count = len(x) * math.prod(_get_tile_counts(x))
    return min(x.shape[-1], kernel.shape[-1]) >= _MIN_CHANNELS and tile_count >= _MIN_TILES


def conv3x3(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Apply a 3x3 convolution with stride 1 and padding 1.

    Args:
        x: `[batch, height, width, channels]`.
        kernel: `[3, 3, channels / groups, out_channels]`.

    Returns:
        `[batch, height, width, out_channels]`.
    """
    batch_size, height, width, channels = x.shape
    group_width = kernel.shape[2]
    groups = channels // group_width
    product_count = _WINDOW_SIZE**2 * groups
    kernel = einops.rearrange(kernel, "i j c (g o) -> i j g c o", g=groups)
    inputs = _apply_transform(_INPUT_TRANSFORM, _extract_windows(x, groups)).reshape(product_count, -1, group_width)
    kernels = _apply_transform(_KERNEL_TRANSFORM, kernel).reshape(product_count, group_width, -1)
    tiles = _apply_transform(_OUTPUT_TRANSFORM, batched_matmul(inputs, kernels))
    tiles = tiles.reshape(_TILE_SIZE, _TILE_SIZE, groups, batch_size, *_get_tile_counts(x), -1)
    return einops.rearrange(tiles, "i j g n h w c -> n (h i) (w j) (g c)")[:, :height, :width]


def _get_tile_counts(x: jax.Array) -> tuple[int, int]:
    return math.ceil(x.shape[1] / _TILE_SIZE), math.ceil(x.shape[2] / _TILE_SIZE)


def _apply_transform(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """Compute `matrix @ x`, with a gradient that avoids the slower product with a transposed left operand."""
    matrix = matrix.astype(x.dtype)
    transposed = np.ascontiguousarray(matrix.T)
    multiply = jax.custom_jvp(lambda rows: matrix @ rows)
    multiply.defjvps(lambda tangent, *_: jax.lax.dot_general(transposed, tangent, (((0,), (0,)), ((), ()))))
    return multiply(x.reshape(matrix.shape[1], -1))


def _extract_windows(x: jax.Array, groups: int) -> jax.Array:
    """Return the overlapping 6x6 input windows, `[6, 6, groups * batch, tile_rows, tile_columns, group_width]`."""
    tile_rows, tile_columns = _get_tile_counts(x)
    bottom_padding = (tile_rows + 1) * _TILE_SIZE - x.shape[1] - 1
    right_padding = (tile_columns + 1) * _TILE_SIZE - x.shape[2] - 1
    x = jnp.pad(x, ((0, 0), (1, bottom_padding), (1, right_padding), (0, 0)))
    x = einops.rearrange(x, "n (h i) (w j) (g c) -> i j (g n) h w c", i=_TILE_SIZE, j=_TILE_SIZE, g=groups)
    x = jnp.concatenate([x[:, :, :, :-1], x[:2, :, :, 1:]], axis=0)
    return jnp.concatenate([x[:, :, :, :, :-1], x[:, :2, :, :, 1:]], axis=1)
