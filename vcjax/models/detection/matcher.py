"""Assignment of ground-truth boxes to anchors or proposals."""

import jax
import jax.numpy as jnp
from jax import lax

from vcjax import ops
from vcjax.ops.loops import run_bounded_loop

_CHUNK_SIZE = 8


def match_boxes(
    candidates: jax.Array, target_boxes: jax.Array, valid: jax.Array, low_quality_iou: float | None = None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Match each candidate box of one image to the ground-truth box with the highest IoU.

    The ground truth is processed in chunks up to its last valid box, so trailing padding costs no time or memory.

    Args:
        candidates: `[candidates, 4]` anchors or proposals.
        target_boxes: `[slots, 4]` ground-truth boxes.
        valid: `[slots]` mask that is false for padding.
        low_quality_iou: Minimum IoU of a low-quality match, or None for no low-quality matches.

    Returns:
        Three arrays of shape `[candidates]`: the highest IoU, the index of the ground-truth box with that IoU, and
        whether the candidate is a low-quality match. A low-quality match is the best candidate of some ground-truth
        box, with an IoU that is positive and at least `low_quality_iou`.
    """
    target_boxes = jnp.where(valid[:, None], target_boxes, 0)
    target_boxes = jnp.pad(target_boxes, ((0, -len(target_boxes) % _CHUNK_SIZE), (0, 0)))

    def match_chunk(chunk_index: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        max_iou, target_index, is_low_quality_match = state
        chunk = lax.dynamic_slice_in_dim(target_boxes, chunk_index * _CHUNK_SIZE, _CHUNK_SIZE)
        ious = ops.box_iou(chunk[:, None], candidates)
        max_iou_by_target = ious.max(1)
        for row in range(_CHUNK_SIZE):
            row_ious = ious[row]
            target_index = jnp.where(row_ious > max_iou, chunk_index * _CHUNK_SIZE + row, target_index)
            max_iou = jnp.maximum(max_iou, row_ious)
            if low_quality_iou is not None:
                row_max = max_iou_by_target[row]
                is_low_quality_match |= (row_ious == row_max) & (row_max > 0) & (row_max >= low_quality_iou)
        return max_iou, target_index, is_low_quality_match

    used_slot_count = jnp.where(valid, jnp.arange(len(valid)) + 1, 0).max()
    used_chunk_count = -(-used_slot_count // _CHUNK_SIZE)
    state_dtypes = jnp.result_type(candidates, target_boxes), used_slot_count.dtype, bool
    initial_state = tuple(jnp.zeros(len(candidates), dtype) for dtype in state_dtypes)
    max_iou, target_index, is_low_quality_match = run_bounded_loop(
        used_chunk_count, len(target_boxes) // _CHUNK_SIZE, match_chunk, initial_state
    )
    return max_iou, target_index, is_low_quality_match
