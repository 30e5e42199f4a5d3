"""Anchor boxes of the region proposal network."""

import jax
import jax.numpy as jnp
import numpy as np

ASPECT_RATIOS = (0.5, 1.0, 2.0)
"""The height-to-width ratios of the anchors at each pixel."""


def generate_anchors(rows: int, columns: int, stride: int, side: float) -> jax.Array:
    """Generate the anchors of one pyramid level. As in torchvision, their coordinates are rounded to whole pixels.

    Args:
        rows: Height of the feature map.
        columns: Width of the feature map.
        stride: Stride of the feature map, in input pixels.
        side: Square root of each anchor's area, in input pixels.

    Returns:
        `[rows * columns * len(ASPECT_RATIOS), 4]` boxes, ordered by row, then column, then aspect ratio.
    """
    width_and_height_factors = np.sqrt(ASPECT_RATIOS)[:, None] ** np.array([-1, 1])
    half_sizes = np.round(side / 2 * width_and_height_factors).astype(np.float32)
    centers = stride * jnp.stack(jnp.meshgrid(jnp.arange(columns), jnp.arange(rows)), axis=-1)[:, :, None]
    return jnp.concatenate([centers - half_sizes, centers + half_sizes], axis=-1).reshape(-1, 4)
