"""Converting a JAX function of a batch to an ONNX model with a dynamic batch size."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax2onnx
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from jax.extend.core import jaxpr_as_fun
from onnx import helper, numpy_helper

from vcjax.export.nms import onnx_nms
from vcjax.export.rewrite import inline_jaxpr
from vcjax.ops import dispatch
from vcjax.ops.nms import nms_override

OPSET = 18
BATCH_DIMENSION_NAME = "batch"
_IR_VERSION = 8
_PRODUCER_NAME = "vcjax"


def to_onnx(
    function: Callable[..., Sequence[jax.Array]],
    example_inputs: Mapping[str, np.ndarray],
    output_names: Sequence[str],
    metadata: Mapping[str, str],
) -> onnx.ModelProto:
    """Convert a JAX function to an ONNX model whose first input axis is dynamic.

    Args:
        function: Maps one batch for each input to a sequence of outputs. It receives a uint8 input as float32, because
            TensorRT accepts uint8 only as the operand of a Cast.
        example_inputs: A batch for each input, by name. Only the dtypes and the per-example shapes are used.
        output_names: The name of each output.
        metadata: Stored in the model's `metadata_props`.

    Returns:
        The model.
    """
    (batch_size,) = jax.export.symbolic_shape(BATCH_DIMENSION_NAME)
    uint8_names = [name for name, x in example_inputs.items() if x.dtype == np.uint8]
    input_specs = [
        jax.ShapeDtypeStruct((batch_size, *x.shape[1:]), np.float32 if name in uint8_names else x.dtype)
        for name, x in example_inputs.items()
    ]
    # jax2onnx traces with much of jax.numpy patched by versions that need a static batch size, so trace beforehand.
    with dispatch.use_reference_ops(), nms_override(onnx_nms):
        jaxpr = jax.make_jaxpr(function)(*input_specs)
    inlined_function: Any = jaxpr_as_fun(jax.make_jaxpr(functools.partial(inline_jaxpr, jaxpr))(*input_specs))
    model = jax2onnx.to_onnx(
        inlined_function,
        input_specs,
        model_name="vcjax",
        opset=OPSET,
        input_names=list(example_inputs),
        output_names=output_names,
    )
    for name in uint8_names:
        _insert_uint8_cast(model.graph, name)
    model.ir_version, model.producer_name = _IR_VERSION, _PRODUCER_NAME
    helper.set_model_props(model, dict(metadata))
    return model


def is_vcjax_export(path: Path) -> bool:
    """Return whether `path` is an ONNX file that vcjax produced."""
    try:
        return onnx.load_model_from_string(path.read_bytes()).producer_name == _PRODUCER_NAME
    except DecodeError:
        return False


def make_input_optional(model: onnx.ModelProto, name: str, default: np.ndarray) -> None:
    """Let callers omit an input, or pass one row that is broadcast over the batch.

    Args:
        model: The model to modify. Its first node must be the Cast of its uint8 input, which gives the batch size.
        name: The input's name.
        default: The row that is used if the input is omitted.
    """
    graph, broadcast_name = model.graph, f"{name}_broadcast"
    graph_input = _redirect_consumers(graph, name, broadcast_name)
    graph_input.type.tensor_type.shape.dim[0].dim_param = f"1_or_{BATCH_DIMENSION_NAME}"
    ones = numpy_helper.from_array(np.ones(default.ndim, np.int64), f"{name}_ones")
    graph.initializer.extend([numpy_helper.from_array(default[None], name), ones])
    nodes = [
        helper.make_node("Shape", [graph.node[0].output[0]], [f"{name}_count"], end=1),
        helper.make_node("Concat", [f"{name}_count", ones.name], [f"{name}_shape"], axis=0),
        helper.make_node("Expand", [name, f"{name}_shape"], [broadcast_name]),
    ]
    for node in reversed(nodes):
        graph.node.insert(1, node)


def _redirect_consumers(graph: onnx.GraphProto, input_name: str, value_name: str) -> onnx.ValueInfoProto:
    """Make the nodes that read the graph input `input_name` read `value_name` instead, and return that input."""
    for node in graph.node:
        node.input[:] = [value_name if name == input_name else name for name in node.input]
    return next(graph_input for graph_input in graph.input if graph_input.name == input_name)


def _insert_uint8_cast(graph: onnx.GraphProto, name: str) -> None:
    """Change the float32 input `name` to uint8, with a Cast as its only consumer."""
    cast_name = f"{name}_float32"
    graph_input = _redirect_consumers(graph, name, cast_name)
    graph_input.type.tensor_type.elem_type = onnx.TensorProto.UINT8
    graph.node.insert(0, helper.make_node("Cast", [name], [cast_name], to=onnx.TensorProto.FLOAT))
