"""Non-maximum suppression as ONNX's `NonMaxSuppression` operator, which replaces the loops of `ops.nms` in exports."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching

from vcjax.export.nodes import GraphBuilder, emit_onnx_nodes

NMS_PRIMITIVE = Primitive("vcjax_nms")
"""Maps boxes `[batch, boxes, 4]` and scores `[batch, 1, boxes]` to the scores, with `-inf` for suppressed boxes."""
NMS_PRIMITIVE.def_abstract_eval(lambda boxes, scores, **_: scores)


def _batch_nms(args: Any, batch_axes: Any, **params: Any) -> tuple[jax.Array, int]:
    """Apply `NMS_PRIMITIVE` under `vmap`: the mapped axis replaces its batch axis of size 1."""
    boxes, scores = (jnp.moveaxis(x, axis, 0)[:, 0] for x, axis in zip(args, batch_axes, strict=True))
    return NMS_PRIMITIVE.bind(boxes, scores, **params)[:, None], 0


batching.primitive_batchers[NMS_PRIMITIVE] = _batch_nms


def onnx_nms(
    boxes: jax.Array, scores: jax.Array, threshold: float, count: int, groups: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Compute `ops.nms` with a primitive that lowers to ONNX. It can be traced, but not executed by JAX.

    Args:
        boxes: `[boxes, 4]` as xmin, ymin, xmax, ymax.
        scores: `[boxes]`, with `-inf` for padding.
        threshold: A box is suppressed if its IoU with a kept box of its group exceeds this value.
        count: The number of output slots.
        groups: `[boxes]` group indices, such as class labels.

    Returns:
        The `[count]` indices of the kept boxes by descending score, and a `[count]` mask of the valid slots.
    """
    # As in torchvision's `batched_nms`, an offset for each group prevents boxes of different groups from overlapping.
    offsets = groups * (boxes.max() - boxes.min() + 1)
    offset_boxes = boxes + offsets[:, None]
    kept_scores = NMS_PRIMITIVE.bind(offset_boxes[None], scores[None, None], threshold=threshold, count=count)[0, 0]
    padded_scores = jnp.pad(kept_scores, (0, max(count - len(kept_scores), 0)), constant_values=-jnp.inf)
    top_scores, indices = lax.top_k(padded_scores, count)
    is_valid = top_scores > -jnp.inf
    return jnp.where(is_valid, indices, 0), is_valid


def lower_nms_primitive(output_aval: Any, boxes: jax.Array, scores: jax.Array, **params: Any) -> jax.Array:
    """Replace an application of `NMS_PRIMITIVE` with ONNX nodes, and return the tracer of their output."""
    build_nodes = functools.partial(_build_nms_nodes, **params)
    return emit_onnx_nodes(build_nodes, output_aval.shape, output_aval.dtype, boxes, scores)


def _build_nms_nodes(graph: GraphBuilder, boxes: Any, scores: Any, threshold: float, count: int) -> Any:
    add_node = graph.add_node
    # OpenCV rejects a negative score_threshold, and scores may be logits. (1 + relu(x)) / (1 + relu(-x)) is increasing,
    # positive for finite x, and 0 for the -inf that marks padding.
    numerator = add_node("Add", add_node("Relu", scores), np.float32(1))
    denominator = add_node("Add", add_node("Relu", add_node("Neg", scores)), np.float32(1))
    positive_scores = add_node("Div", numerator, denominator)
    max_count = np.array([count], np.int64)
    iou_threshold, score_threshold = np.array([[threshold], [0]], np.float32)
    kept_indices = add_node("NonMaxSuppression", boxes, positive_scores, max_count, iou_threshold, score_threshold)
    suppressed_scores = add_node("Expand", np.float32(-np.inf), add_node("Shape", scores))
    return add_node("ScatterND", suppressed_scores, kept_indices, add_node("GatherND", scores, kept_indices))
