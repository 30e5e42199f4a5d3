"""Normalization of 16-bit activations with few kernel launches."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from vcjax.ops import collectives
from vcjax.ops.gpu.reductions import broadcast_rows, sum_rows
from vcjax.ops.moments import compute_variance
from vcjax.ops.precision import upcast


def batch_norm(rows: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float) -> tuple[jax.Array, ...]:
    """Implement `vcjax.ops.norm.batch_norm` with single-pass moments, for `rows` upcast to float32."""
    mean, mean_square = collectives.all_reduce_mean(_compute_moments(rows))
    variance = compute_variance(mean, mean_square)
    gain = scale * lax.rsqrt(variance + epsilon)
    return _apply_affine(rows, gain, bias - mean * gain), mean, variance


def group_norm(rows: jax.Array, scale: jax.Array, bias: jax.Array, groups: int, epsilon: float) -> jax.Array:
    """Implement `vcjax.ops.norm.group_norm` with single-pass moments, for `rows` upcast to float32."""
    moments = jnp.stack(_compute_moments(rows)).reshape(2, len(rows), groups, -1)
    mean, mean_square = jnp.broadcast_to(moments.mean(-1, keepdims=True), moments.shape).reshape(2, len(rows), -1)
    gain = scale * lax.rsqrt(compute_variance(mean, mean_square) + epsilon)
    return _apply_affine(rows, gain, bias - mean * gain)


@functools.partial(jax.custom_jvp, nondiff_argnums=(4,))
def apply_layer_norm_affine(
    normalized: jax.Array, x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float
) -> jax.Array:
    """Compute `normalized * scale + bias`, the affine transform of a layer normalization.

    XLA fuses a layer normalization into a kernel with one output. If the gradient of `scale` read `normalized`, that
    kernel would run again and store a float32 copy. The JVP rule instead normalizes `x` inside the reduction.

    Args:
        normalized: `x` normalized over its last axis, in float32.
        x: Input of the layer normalization, `[..., features]`.
        scale: `[features]`.
        bias: `[features]`.
        epsilon: The value that was added to the variance to compute `normalized`.

    Returns:
        An array with the shape and dtype of `normalized`.
    """
    return normalized * scale + bias


@apply_layer_norm_affine.defjvp
def _apply_layer_norm_affine_jvp(
    epsilon: float, primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    (_, x, scale, _), (d_normalized, _, d_scale, d_bias) = primals, tangents
    rows = upcast(x).reshape(-1, x.shape[-1])
    # Use a variadic reduction, which XLA cannot merge with the reductions of the forward pass.
    zero, add_pairs = np.zeros((), rows.dtype), functools.partial(jax.tree.map, lax.add)
    totals = lax.reduce((rows, jnp.square(rows)), (zero, zero), add_pairs, (1,))
    mean, mean_square = (total[:, None] / x.shape[-1] for total in totals)
    variance = compute_variance(mean, mean_square)
    d_scale, d_bias = broadcast_rows((d_scale, d_bias), len(rows))
    d_affine = (rows - mean) * lax.rsqrt(variance + epsilon) * d_scale + d_bias
    return apply_layer_norm_affine(*primals, epsilon), d_normalized * scale + d_affine.reshape(x.shape)


def _compute_moments(rows: jax.Array) -> list[jax.Array]:
    """Return the mean and the mean square over the rows of `[..., rows, channels]`."""
    return [total / rows.shape[-2] for total in sum_rows((rows, jnp.square(rows)))]


def _apply_affine(rows: jax.Array, gain: jax.Array, shift: jax.Array) -> jax.Array:
    gain, shift = broadcast_rows((gain, shift), rows.shape[-2])
    return rows * gain + shift
