"""A JAX primitive that lowers to arbitrary ONNX nodes.

It is used for operations that jax2onnx cannot convert with a dynamic batch size, or converts to slow nodes.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import onnx_ir
from jax.extend.core import Primitive
from jax2onnx.plugins.plugin_system import PrimitiveLeafPlugin, register_primitive

BuildNodesFn = Callable[..., onnx_ir.Value]
"""Adds nodes to a graph and returns their output. It receives a `GraphBuilder` and the ONNX value of each input."""

_ONNX_NODES_PRIMITIVE = Primitive("vcjax_onnx")
_ONNX_NODES_PRIMITIVE.def_abstract_eval(lambda *_, build_nodes, shape, dtype: jax.core.ShapedArray(shape, dtype))


class GraphBuilder:
    """Adds nodes to the graph that jax2onnx is building."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def add_node(self, op_type: str, *inputs: Any, **attributes: Any) -> onnx_ir.Value:
        """Add a node with one output.

        Args:
            op_type: The ONNX operator, such as `MatMul`.
            *inputs: ONNX values, or array-likes that become initializers.
            **attributes: The node's attributes.

        Returns:
            The node's output.
        """
        values = [x if isinstance(x, onnx_ir.Value) else self._add_constant(x) for x in inputs]
        add_op = getattr(self._context.builder, op_type)
        return add_op(*values, _outputs=[self._context.fresh_name(op_type)], **attributes)

    def _add_constant(self, value: Any) -> onnx_ir.Value:
        return self._context.builder.add_initializer_from_array(self._context.fresh_name("constant"), np.asarray(value))


def emit_onnx_nodes(build_nodes: BuildNodesFn, shape: tuple[Any, ...], dtype: Any, *arrays: jax.Array) -> jax.Array:
    """Record a subgraph of ONNX nodes in the current JAX trace. It can be converted, but not executed by JAX.

    Args:
        build_nodes: Called during conversion to add the nodes.
        shape: The shape of the output, which may have symbolic dimensions.
        dtype: The dtype of the output.
        *arrays: The subgraph's inputs.

    Returns:
        A tracer for the subgraph's output.
    """
    return _ONNX_NODES_PRIMITIVE.bind(*arrays, build_nodes=build_nodes, shape=tuple(shape), dtype=np.dtype(dtype))


def emit_onnx_op(
    op_type: str, output_aval: Any, arrays: list[jax.Array], *constants: Any, **attributes: Any
) -> jax.Array:
    """Record one ONNX node in the current JAX trace.

    Args:
        op_type: The ONNX operator.
        output_aval: An object with the `shape` and `dtype` of the output.
        arrays: The node's first inputs.
        *constants: The node's remaining inputs, which become initializers.
        **attributes: The node's attributes.

    Returns:
        A tracer for the node's output.
    """

    def build_node(graph: GraphBuilder, *values: onnx_ir.Value) -> onnx_ir.Value:
        return graph.add_node(op_type, *values, *constants, **attributes)

    return emit_onnx_nodes(build_node, output_aval.shape, output_aval.dtype, *arrays)


@register_primitive(jaxpr_primitive=_ONNX_NODES_PRIMITIVE.name)
class _OnnxNodesPlugin(PrimitiveLeafPlugin):
    """The jax2onnx lowering of `emit_onnx_nodes`."""

    def lower(self, ctx: Any, eqn: Any) -> None:
        (output,) = eqn.outvars
        value = eqn.params["build_nodes"](GraphBuilder(ctx), *map(ctx.get_value_for_var, eqn.invars))
        value.dtype = onnx_ir.DataType.from_numpy(output.aval.dtype)
        value.shape = onnx_ir.Shape([size if isinstance(size, int) else str(size) for size in output.aval.shape])
        ctx.bind_value_for_var(output, value)
