"""Exact greedy non-maximum suppression (NMS) with static shapes."""

import jax
import jax.numpy as jnp
from jax import lax

from vcjax.ops.boxes import box_iou

_BLOCK_SIZE = 256
# The index of the next block's first box, the indices of the kept boxes, and their count.
_LoopState = tuple[jax.Array, jax.Array, jax.Array]

nms_override = jax.make_user_context(default_value=None)
"""Inside `with nms_override(function)`, `nms` calls `function` instead. ONNX export uses it to emit a native op."""


def nms(
    boxes: jax.Array, scores: jax.Array, threshold: float, count: int, groups: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """Select the first `count` boxes that `torchvision.ops.batched_nms` would keep.

    Boxes are processed in blocks until `count` are kept, so memory use is linear in the number of boxes.

    Args:
        boxes: `[boxes, 4]`.
        scores: `[boxes]`. A score of `-inf` marks padding.
        threshold: A box is suppressed if its IoU with a kept box of a higher score exceeds this value.
        count: Length of the results.
        groups: Optional `[boxes]` integers, such as class labels. Only boxes in the same group suppress each other.

    Returns:
        The `[count]` indices of the kept boxes by descending score, and a `[count]` mask that is false for padding.
    """
    boxes, scores = lax.stop_gradient((jnp.asarray(boxes), jnp.asarray(scores)))
    groups = jnp.zeros(len(boxes), int) if groups is None else jnp.asarray(groups)
    if nms_override.value:
        return nms_override.value(boxes, scores, threshold, count, groups)
    block_size = min(_BLOCK_SIZE, len(boxes))
    valid_count = (scores > -jnp.inf).sum()
    _, order = lax.top_k(jnp.where(scores > -jnp.inf, scores, -jnp.inf), len(boxes))  # NaN scores sort last.
    order = jnp.pad(order, (0, -len(order) % block_size))

    def find_overlaps(rows: jax.Array, columns: jax.Array) -> jax.Array:
        exceeds_threshold = box_iou(boxes[rows][:, None], boxes[columns]) > threshold
        return exceeds_threshold & (groups[rows][:, None] == groups[columns])

    def should_continue(state: _LoopState) -> jax.Array:
        start, _, kept_count = state
        return (start < valid_count) & (kept_count < count)

    def process_block(state: _LoopState) -> _LoopState:
        start, kept, kept_count = state
        block = lax.dynamic_slice_in_dim(order, start, block_size)
        ranks = jnp.arange(block_size)
        is_suppressed = (find_overlaps(kept, block) & (jnp.arange(count) < kept_count)[:, None]).any(0)
        is_candidate = ~is_suppressed & (start + ranks < valid_count)
        is_kept = _suppress_within_block(is_candidate, find_overlaps(block, block) & (ranks[:, None] < ranks))
        output_indices = jnp.where(is_kept, kept_count + is_kept.cumsum() - 1, count)
        return start + block_size, kept.at[output_indices].set(block, mode="drop"), kept_count + is_kept.sum()

    zero = jnp.zeros_like(valid_count)
    _, kept, kept_count = lax.while_loop(should_continue, process_block, (zero, jnp.zeros(count, order.dtype), zero))
    return kept, jnp.arange(count) < kept_count


def _suppress_within_block(is_candidate: jax.Array, suppresses: jax.Array) -> jax.Array:
    """Return the mask of candidates to keep, where `suppresses[i, j]` means that keeping box `i` suppresses box `j`.

    Every iteration finalizes at least one more box, and the fixed point equals the result of greedy NMS.
    """

    def has_changed(masks: tuple[jax.Array, jax.Array]) -> jax.Array:
        current, previous = masks
        return (current != previous).any()

    def update_mask(masks: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        current, _ = masks
        return is_candidate & ~(suppresses & current[:, None]).any(0), current

    return lax.while_loop(has_changed, update_mask, (is_candidate, ~is_candidate))[0]
