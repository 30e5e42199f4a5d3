"""A fast float32 exponential, used by SiLU, the gradient of GELU and attention."""

import math

import jax
import jax.numpy as jnp
from jax import lax

# Coefficients, highest degree first, of the minimax polynomial for `2 ** f` on [-1/2, 1/2] that is exactly 1 at 0.
# Its error is 1e-7.
_EXP2_COEFFICIENTS = (0.00132647272, 0.00967151281, 0.0555073374, 0.240222421, 0.693146978, 1.0)
# All float32 values of this magnitude are integers, so adding it rounds a value into the low bits of the mantissa.
_ROUNDING_OFFSET = 1.5 * 2**23
_ROUNDING_OFFSET_BITS = 0x4B400000


def exp(x: jax.Array) -> jax.Array:
    """Return the exponential of `x`, by a polynomial approximation for float32 and by `jnp.exp` otherwise."""
    return _polynomial_exp(x) if x.dtype == jnp.float32 else jnp.exp(x)


@jax.custom_jvp
@jax.jit
def _polynomial_exp(x: jax.Array) -> jax.Array:
    power = x * math.log2(math.e)
    power = jnp.where(power < -127, -127, jnp.where(power > 128, 128, power))  # These exponents encode 0 and inf.
    exponent = lax.bitcast_convert_type(power + _ROUNDING_OFFSET, jnp.int32) - _ROUNDING_OFFSET_BITS
    fraction = power - exponent.astype(x.dtype)
    mantissa = _EXP2_COEFFICIENTS[0] * fraction + _EXP2_COEFFICIENTS[1]
    for coefficient in _EXP2_COEFFICIENTS[2:]:
        mantissa = mantissa * fraction + coefficient
    return mantissa * lax.bitcast_convert_type((exponent + 127) << 23, x.dtype)


_polynomial_exp.defjvps(lambda tangent, output, _: tangent * output)
