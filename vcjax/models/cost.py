"""Parameter and multiply-accumulate (MAC) counts of a model."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr

from vcjax.models.base import Model
from vcjax.models.variables import count_parameters
from vcjax.ops.jaxprs import find_live_equations, trace_with_reference_ops


class Cost(NamedTuple):
    """The size and the inference cost of a model.

    Attributes:
        parameters: Number of trainable parameters.
        macs: Multiply-accumulates of the convolutions and matrix products for one image.
    """

    parameters: int
    macs: int


def cost(model: Model) -> Cost:
    """Count a model's parameters and its multiply-accumulates in inference on one image.

    The model is traced and not executed. A convolution counts as a direct convolution, whichever algorithm the device
    uses for it.

    Args:
        model: Any model. The image has the size `model.preprocessing.size`.

    Returns:
        The parameter count, and the multiply-accumulates of the convolutions and matrix products.
    """

    def initialize_and_apply() -> Any:
        return model.init_with_output(jax.random.key(0), jnp.zeros((1, *model.preprocessing.size, 3)))

    jaxpr, (outputs, variables) = trace_with_reference_ops(initialize_and_apply)
    output_count = len(jax.tree.leaves(outputs))
    return Cost(count_parameters(variables), _count_macs(jaxpr, jaxpr.outvars[:output_count]))


def _count_macs(jaxpr: Jaxpr, outputs: Sequence[Any] | None = None) -> int:
    """Count the multiply-accumulates of the equations that `outputs` depend on, including nested jaxprs."""
    total = 0
    for equation in find_live_equations(jaxpr, outputs):
        total += _count_equation_macs(equation)
        iteration_count = equation.params["length"] if equation.primitive.name == "scan" else 1
        for parameter in equation.params.values():
            nested_jaxpr = getattr(parameter, "jaxpr", parameter)
            if isinstance(nested_jaxpr, Jaxpr):
                total += iteration_count * _count_macs(nested_jaxpr)
    return total


def _count_equation_macs(equation: Any) -> int:
    """Count the multiply-accumulates of a matrix product or a convolution. Any other equation has none."""
    if equation.primitive.name == "dot_general":
        operand = equation.invars[0]
        (contracted_axes, _), _ = equation.params["dimension_numbers"]
    elif equation.primitive.name == "conv_general_dilated":
        operand = equation.invars[1]
        contracted_axes = equation.params["dimension_numbers"].rhs_spec[1:]
    else:
        return 0
    return equation.outvars[0].aval.size * math.prod(operand.aval.shape[axis] for axis in contracted_axes)
