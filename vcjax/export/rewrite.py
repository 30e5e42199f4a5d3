"""Rewriting a jaxpr for export: inlining calls, unrolling loops, folding constants and applying custom lowerings."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from vcjax.export.lowerings import LOWERINGS, is_static_dimension
from vcjax.export.nodes import emit_onnx_op
from vcjax.ops.jaxprs import find_live_equations

# For each call primitive, the parameter that holds the called jaxpr.
_CALL_JAXPR_PARAMS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "remat2": "jaxpr"}
# For the name of each `custom_jvp` activation function, its ONNX operator and that operator's constant inputs.
_ACTIVATION_OPS: dict[str, tuple[Any, ...]] = {"relu": ("Relu",), "relu6": ("Clip", np.float32(0), np.float32(6))}


def inline_jaxpr(jaxpr: Any, *args: Any) -> list[Any]:
    """Evaluate a jaxpr so that the enclosing trace records it as a flat list of exportable equations.

    Dead equations are skipped, and equations with constant operands are computed immediately.

    Args:
        jaxpr: A `Jaxpr` or a `ClosedJaxpr`.
        *args: Its inputs: tracers for values that depend on the model's input, and concrete arrays for constants.

    Returns:
        The jaxpr's outputs.
    """
    constants: Sequence[Any] = []
    if isinstance(jaxpr, ClosedJaxpr):
        jaxpr, constants = jaxpr.jaxpr, jaxpr.consts
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *args], strict=True))

    def read_value(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for equation in find_live_equations(jaxpr):
        outputs = _evaluate_equation(equation, list(map(read_value, equation.invars)))
        values.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read_value, jaxpr.outvars))


def _evaluate_equation(equation: JaxprEqn, args: list[Any]) -> Sequence[Any]:
    primitive, params = equation.primitive, equation.params
    if primitive.name in _CALL_JAXPR_PARAMS:
        return _inline_call(equation, args)
    if primitive.name == "scan":
        return _unroll_scan(args, **params)
    if _is_constant(equation, args):
        with jax.core.eval_context():
            outputs = primitive.bind(*args, **params)
    else:
        lower = LOWERINGS.get(primitive.name)
        outputs = lower(equation.outvars[0].aval, *args, **params) if lower else None
        if outputs is None:
            outputs = primitive.bind(*args, **params)
    return outputs if primitive.multiple_results else [outputs]


def _is_constant(equation: JaxprEqn, args: list[Any]) -> bool:
    """Return whether the equation's output depends on neither the model's input nor the batch size."""
    if equation.primitive.name == "dim_as_value" or any(isinstance(x, jax.core.Tracer) for x in args):
        return False
    output_aval: Any = equation.outvars[0].aval
    return all(map(is_static_dimension, output_aval.shape))


def _inline_call(equation: JaxprEqn, args: list[Any]) -> Sequence[Any]:
    """Inline the called jaxpr, unless it is an activation function that ONNX has an operator for."""
    name = equation.primitive.name
    callee = equation.params[_CALL_JAXPR_PARAMS[name]]
    function_name = getattr(callee, "jaxpr", callee).debug_info.func_name
    if name == "custom_jvp_call" and function_name in _ACTIVATION_OPS and not _is_constant(equation, args):
        op_type, *constants = _ACTIVATION_OPS[function_name]
        return [emit_onnx_op(op_type, equation.outvars[0].aval, args, *constants)]
    return inline_jaxpr(callee, *args)


def _unroll_scan(args: list[Any], jaxpr: Any, length: int, **_: Any) -> list[Any]:
    """Unroll a forward `scan` whose only output is its carry.

    The parameters that describe the operands differ between JAX versions, so the scanned operands are identified by
    their extra leading axis.
    """
    carry_end = sum(np.ndim(x) == aval.ndim for x, aval in zip(args, jaxpr.in_avals, strict=True))
    carry_start = carry_end - len(jaxpr.out_avals)
    constants, carry, scanned_arrays = args[:carry_start], args[carry_start:carry_end], args[carry_end:]
    for step in range(length):
        carry = inline_jaxpr(jaxpr, *constants, *carry, *(_index_first_axis(x, step) for x in scanned_arrays))
    return carry


def _index_first_axis(x: Any, index: int) -> Any:
    if not isinstance(x, jax.core.Tracer):
        return np.asarray(x)[index]
    return emit_onnx_op("Gather", jax.ShapeDtypeStruct(x.shape[1:], x.dtype), [x], np.int64(index))
