"""Tracing and dead-code elimination for code that analyzes or rewrites jaxprs."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from vcjax.ops import dispatch


def trace_with_reference_ops(function: Callable[[], Any]) -> tuple[Jaxpr, Any]:
    """Trace `function` with the reference implementation of every op, so that the jaxpr is platform-independent.

    Args:
        function: A function without arguments. It is not executed.

    Returns:
        The jaxpr, and the function's result as a pytree of `jax.ShapeDtypeStruct`s.
    """
    with dispatch.use_reference_ops():
        closed_jaxpr, output_shapes = jax.make_jaxpr(function, return_shape=True)()
    return closed_jaxpr.jaxpr, output_shapes


def find_live_equations(jaxpr: Jaxpr, outputs: Sequence[Any] | None = None) -> list[JaxprEqn]:
    """Return the equations of `jaxpr` that `outputs` depend on.

    An equation is kept or dropped whole: nested jaxprs are not pruned, and side effects do not keep an equation.

    Args:
        jaxpr: The program to analyze.
        outputs: The variables or literals of `jaxpr` that are needed. Defaults to `jaxpr.outvars`.

    Returns:
        The live equations, in program order.
    """
    outputs = jaxpr.outvars if outputs is None else outputs
    live_variables = {variable for variable in outputs if not isinstance(variable, Literal)}
    live_equations = []
    for equation in reversed(jaxpr.eqns):
        if not live_variables.isdisjoint(equation.outvars):
            live_variables.update(variable for variable in equation.invars if not isinstance(variable, Literal))
            live_equations.append(equation)
    return live_equations[::-1]
