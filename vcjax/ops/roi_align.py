"""RoIAlign (He et al., 2017) on a single feature map or a feature pyramid."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from vcjax.ops import dispatch
from vcjax.ops.precision import upcast


def roi_align(
    maps: Sequence[jax.Array],
    strides: Sequence[float],
    boxes: jax.Array,
    levels: jax.Array | None = None,
    size: int = 7,
    samples: int = 2,
) -> jax.Array:
    """Extract a fixed-size patch of features for every box, like torchvision's `roi_align` with `aligned=True`.

    Args:
        maps: NHWC feature maps with the same number of channels.
        strides: Stride of each feature map, in the pixel units of `boxes`.
        boxes: `[batch, boxes, 4]`. No gradient flows to them.
        levels: `[batch, boxes]` indices into `maps`. By default, all boxes are sampled from the first feature map.
        size: Number of bins along each side of a patch.
        samples: Number of bilinear samples along each side of a bin. A bin is the mean of its samples.

    Returns:
        `[batch, boxes, size, size, channels]`, in the dtype of `maps`.
    """
    batch_size, channels = maps[0].shape[0], maps[0].shape[-1]
    levels = jnp.zeros(boxes.shape[:2], int) if levels is None else levels
    level_sizes = np.array([x.shape[1:3] for x in maps])
    level_starts = np.cumsum([0, *level_sizes.prod(1)])
    pixels = jnp.concatenate([upcast(x).reshape(batch_size, -1, channels) for x in maps], axis=1).reshape(-1, channels)
    heights, widths = (jnp.asarray(level_sizes[:, axis])[levels] for axis in (0, 1))
    boxes = lax.stop_gradient(boxes) / jnp.asarray(strides)[levels][..., None] - 0.5
    base_indices = (level_starts[-1] * jnp.arange(batch_size)[:, None] + jnp.asarray(level_starts)[levels])[..., None]
    row_taps = _compute_axis_taps(boxes[..., 1], boxes[..., 3], heights, size, samples)
    column_taps = _compute_axis_taps(boxes[..., 0], boxes[..., 2], widths, size, samples)
    indices, weights = [], []
    for (row, row_weight), (column, column_weight) in itertools.product(row_taps, column_taps):
        indices.append(((base_indices + row * widths[..., None])[..., None] + column[..., None, :]).ravel())
        weights.append((row_weight[..., None] * column_weight[..., None, :]).astype(pixels.dtype).reshape(-1, 1))
    if dispatch.gpu_optimization_enabled("loop_free_detection"):  # A GPU fuses all taps into one gather or scatter.
        patches = _gather_weighted(pixels, jnp.stack(indices), jnp.stack(weights)).sum(0)
    else:
        patches = _sum_taps(pixels, indices, weights)
    return patches.reshape(*levels.shape, size, size, channels).astype(maps[0].dtype)


def _gather_weighted(pixels: jax.Array, indices: jax.Array, weights: jax.Array) -> jax.Array:
    return pixels.at[indices].get(mode="promise_in_bounds") * weights


@jax.custom_jvp
def _sum_taps(pixels: jax.Array, indices: list[jax.Array], weights: list[jax.Array]) -> jax.Array:
    return functools.reduce(jnp.add, map(functools.partial(_gather_weighted, pixels), indices, weights))


@_sum_taps.defjvp
def _sum_taps_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[jax.Array, jax.Array]:
    """Loop over the taps, so that the gradient accumulates in one buffer. Unrolled, XLA stores all taps at once."""
    (_, indices, weights), d_pixels = primals, tangents[0]
    output = _sum_taps(*primals)
    taps = jnp.stack(indices), jnp.stack(weights)

    def add_tap(total: jax.Array, tap: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        return total + _gather_weighted(d_pixels, *tap), None

    return output, lax.scan(add_tap, jnp.zeros_like(output), taps)[0]


def _compute_axis_taps(
    start: jax.Array, end: jax.Array, length: jax.Array, size: int, samples: int
) -> list[tuple[jax.Array, jax.Array]]:
    """Return the `2 * samples` pairs of pixel indices and weights, both `[..., size]`, of the bins along one axis."""
    taps = []
    last_index = length[..., None] - 1
    for sample in range(samples):
        relative_position = (np.arange(size) + (sample + 0.5) / samples) / size
        position = start[..., None] + (end - start)[..., None] * relative_position
        weight = ((position >= -1) & (position <= last_index + 1)) / samples
        position = position.clip(0, last_index)
        index = position.astype(int).clip(0, last_index)  # Clip again, because NaN converts to an arbitrary integer.
        taps.append((index, weight * (1 - (position - index))))
        taps.append((jnp.minimum(index + 1, last_index), weight * (position - index)))
    return taps
