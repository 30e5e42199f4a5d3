"""ONNX lowerings of JAX primitives that replace those of jax2onnx, to support a dynamic batch size or for speed."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from vcjax.export import nms
from vcjax.export.nodes import emit_onnx_op

_NHWC_TO_NCHW = (0, 3, 1, 2)
_NCHW_TO_NHWC = (0, 2, 3, 1)


def is_static_dimension(size: Any) -> bool:
    """Return whether the dimension `size` is a constant, and so does not depend on the batch size."""
    return not jax.export.is_symbolic_dim(size)


def _emit_reshape(x: Any, shape: Sequence[Any]) -> Any:
    """Reshape `x` with a constant target shape, because a computed shape prevents a runtime's graph optimizations.

    Only one dimension can depend on the batch size, and it is written as -1.
    """
    if x.shape == tuple(shape):
        return x
    target_shape = np.array([size if is_static_dimension(size) else -1 for size in shape], np.int64)
    return emit_onnx_op("Reshape", jax.ShapeDtypeStruct(shape, x.dtype), [x], target_shape)


def _lower_reshape(output_aval: Any, x: Any, dimensions: Any, **_: Any) -> Any:
    return _emit_reshape(x, output_aval.shape) if dimensions is None else None


def _lower_squeeze(output_aval: Any, x: Any, **_: Any) -> Any:
    return _emit_reshape(x, output_aval.shape)


def _lower_broadcast(output_aval: Any, x: Any, broadcast_dimensions: Sequence[int], **_: Any) -> Any:
    input_sizes = dict(zip(broadcast_dimensions, np.shape(x), strict=True))
    unsqueezed_shape = tuple(input_sizes.get(axis, 1) for axis in range(output_aval.ndim))
    repeats = [new if new != old else 1 for old, new in zip(unsqueezed_shape, output_aval.shape, strict=True)]
    if not all(map(is_static_dimension, repeats)):
        return None
    if new_axes := [axis for axis in range(output_aval.ndim) if axis not in input_sizes]:
        # Not a Reshape: jax2onnx merges consecutive ones incorrectly if the batch dimension moves to another axis.
        unsqueezed_aval = jax.ShapeDtypeStruct(unsqueezed_shape, output_aval.dtype)
        x = emit_onnx_op("Unsqueeze", unsqueezed_aval, [x], np.array(new_axes, np.int64))
    if unsqueezed_shape == output_aval.shape:
        return x
    return emit_onnx_op("Expand", output_aval, [x], np.array(repeats, np.int64))


def _lower_dot_general(output_aval: Any, lhs: Any, rhs: Any, dimension_numbers: Any, **_: Any) -> Any:
    """Lower to MatMul, for which runtimes have faster kernels than for Einsum."""
    (lhs_contracting_axes, rhs_contracting_axes), (lhs_batch_axes, rhs_batch_axes) = dimension_numbers
    lhs = _to_matmul_operand(lhs, lhs_contracting_axes, lhs_batch_axes, is_lhs=True)
    rhs = _to_matmul_operand(rhs, rhs_contracting_axes, rhs_batch_axes, is_lhs=False)
    product_aval = jax.ShapeDtypeStruct((*lhs.shape[:-1], rhs.shape[-1]), output_aval.dtype)
    return _emit_reshape(emit_onnx_op("MatMul", product_aval, [lhs, rhs]), output_aval.shape)


def _to_matmul_operand(x: Any, contracting_axes: Sequence[int], batch_axes: Sequence[int], is_lhs: bool) -> Any:
    """Rearrange `x` to `[*batch, free, contracting]` if `is_lhs`, and otherwise to `[*batch, contracting, free]`."""
    free_axes = [axis for axis in range(x.ndim) if axis not in (*contracting_axes, *batch_axes)]
    matrix_groups = [free_axes, contracting_axes] if is_lhs else [contracting_axes, free_axes]
    axis_groups = [*([axis] for axis in batch_axes), *matrix_groups]
    permutation = tuple(axis for group in axis_groups for axis in group)
    shape = [math.prod(x.shape[axis] for axis in group) for group in axis_groups]
    if isinstance(x, jax.core.Tracer):
        return _emit_reshape(lax.transpose_p.bind(x, permutation=permutation), shape)
    return np.asarray(x).transpose(permutation).reshape(shape)


def _lower_pad(output_aval: Any, x: Any, padding_value: Any, padding_config: Any) -> Any:
    low, high, interior = np.array(padding_config, np.int64).T
    if interior.any():
        return None
    pads = np.concatenate([low, high])
    if not pads.any():
        return x
    return emit_onnx_op("Pad", output_aval, [x], pads, np.asarray(padding_value, output_aval.dtype))


def _lower_slice(output_aval: Any, x: Any, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    axes = [axis for axis in range(x.ndim) if output_aval.shape[axis] != x.shape[axis]]
    if not axes:
        return x
    starts = [start_indices[axis] for axis in axes]
    ends = [limit_indices[axis] for axis in axes]
    steps = [strides[axis] if strides else 1 for axis in axes]
    if not all(map(is_static_dimension, starts + ends + steps)):
        return None
    return emit_onnx_op("Slice", output_aval, [x], *np.array([starts, ends, axes, steps], np.int64))


def _lower_concatenate(output_aval: Any, *operands: Any, dimension: int) -> Any:
    """Omit empty operands, because Reshape interprets a size of 0 as "copy the input's size"."""
    nonempty_operands = [x for x in operands if x.shape[dimension] != 0]
    return emit_onnx_op("Concat", output_aval, nonempty_operands, axis=int(dimension))


def _lower_max_pool(
    output_aval: Any, x: Any, window_dimensions: Any, window_strides: Any, padding: Any, **_: Any
) -> Any:
    """Lower the `reduce_window_max` of `ops.max_pool`, whose window spans the spatial axes of an NHWC array."""
    pooled = emit_onnx_op(
        "MaxPool",
        jax.ShapeDtypeStruct(tuple(output_aval.shape[axis] for axis in _NHWC_TO_NCHW), output_aval.dtype),
        [lax.transpose(x, _NHWC_TO_NCHW)],
        pads=np.array(padding[1:3]).T.ravel().tolist(),
        kernel_shape=window_dimensions[1:3],
        strides=window_strides[1:3],
    )
    return lax.transpose(pooled, _NCHW_TO_NHWC)


LOWERINGS: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _lower_broadcast,
    "concatenate": _lower_concatenate,
    "dot_general": _lower_dot_general,
    "pad": _lower_pad,
    "reduce_window_max": _lower_max_pool,
    "reshape": _lower_reshape,
    "slice": _lower_slice,
    "squeeze": _lower_squeeze,
    nms.NMS_PRIMITIVE.name: nms.lower_nms_primitive,
}
"""The lowering for each primitive name. It receives the output's abstract value, the operands and the primitive's
parameters, and returns the output, or None to fall back to jax2onnx's lowering."""
