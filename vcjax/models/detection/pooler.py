"""Multi-scale RoIAlign."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from vcjax import ops

PYRAMID_STRIDES = (4, 8, 16, 32, 64)
_POOLED_LEVEL_COUNT = 4
_BASE_BOX_SIDE = 56  # A box moves up one level each time its side doubles from this size.


@jax.jit  # All cascade stages then reuse one trace.
def pool_rois(pyramid: Sequence[jax.Array], boxes: jax.Array) -> jax.Array:
    """Pool the features of each box from the pyramid level that matches its area (Eq. 1 of the FPN paper).

    Args:
        pyramid: `[batch, rows, columns, channels]` feature maps at `PYRAMID_STRIDES`. The first four are used.
        boxes: `[batch, boxes, 4]` boxes in input pixels.

    Returns:
        `[batch, boxes, 7, 7, channels]` features.
    """
    min_areas = [(_BASE_BOX_SIDE * 2**level) ** 2 for level in range(1, _POOLED_LEVEL_COUNT)]
    levels = jnp.asarray(sum(ops.box_area(boxes) >= min_area for min_area in min_areas))
    return ops.roi_align(pyramid[:_POOLED_LEVEL_COUNT], PYRAMID_STRIDES[:_POOLED_LEVEL_COUNT], boxes, levels)
