"""Activation functions that match PyTorch's definitions, with memory-efficient gradients."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from vcjax import ops
from vcjax.ops.precision import upcast

Activation = Callable[[jax.Array], jax.Array]


@jax.custom_jvp
def gelu(x: jax.Array) -> jax.Array:
    """Apply the exact GELU, not Flax's default tanh approximation. The backward pass stores only the input."""
    upcast_x = upcast(x)
    return (0.5 * upcast_x * (1 + jax.lax.erf(upcast_x * 0.5**0.5))).astype(x.dtype)


@gelu.defjvps
def _gelu_jvp(tangent: jax.Array, _: jax.Array, x: jax.Array) -> jax.Array:
    upcast_x = upcast(x)
    # Evaluate erf at -x. At x, XLA would merge it with the forward pass's erf and store the result.
    cdf = 0.5 - 0.5 * jax.lax.erf(upcast_x * -(0.5**0.5))
    derivative = cdf + upcast_x * ops.exp(-0.5 * upcast_x * upcast_x) / math.sqrt(math.tau)
    return tangent * derivative.astype(x.dtype)


# ONNX export recognizes `relu` and `relu6` by their function names.
@jax.custom_jvp
def relu(x: jax.Array) -> jax.Array:
    """Apply ReLU. The backward pass reads the output, which the next layer stores anyway, instead of the input."""
    return jnp.where(x < 0, 0, x)  # `jnp.maximum` can drop a NaN when XLA fuses it into a reduction on a CPU.


relu.defjvps(lambda tangent, output, _: jnp.where(output > 0, tangent, 0))


@jax.custom_jvp
def relu6(x: jax.Array) -> jax.Array:
    """Clip `x` to the interval [0, 6]. The backward pass reads the output instead of the input."""
    return jnp.where(x < 0, 0, jnp.where(x > 6, 6, x))


relu6.defjvps(lambda tangent, output, _: jnp.where((output > 0) & (output < 6), tangent, 0))


@jax.custom_jvp
def hard_swish(x: jax.Array) -> jax.Array:
    """Apply the hard swish activation, `x * relu6(x + 3) / 6`."""
    return x * relu6(x + 3) / 6


hard_swish.defjvps(lambda tangent, _, x: jnp.where(x <= -3, 0, jnp.where(x >= 3, tangent, tangent * (x / 3 + 0.5))))


@jax.custom_jvp
def silu(x: jax.Array) -> jax.Array:
    """Apply SiLU, `x * sigmoid(x)`. The backward pass recomputes the sigmoid, which is cheaper than storing it."""
    return ops.silu(upcast(x)).astype(x.dtype)


@silu.defjvps
def _silu_jvp(tangent: jax.Array, _: jax.Array, x: jax.Array) -> jax.Array:
    upcast_x = upcast(x)
    # Evaluate the sigmoid at -x. At x, XLA would merge it with the forward pass's sigmoid and store the result.
    complement = 1 / (1 + ops.exp(upcast_x))
    return tangent * ((1 - complement) * (1 + upcast_x * complement)).astype(x.dtype)
