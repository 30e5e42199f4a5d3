"""Batch, layer and group normalization, with statistics in at least float32."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from vcjax.ops import collectives, dispatch
from vcjax.ops.gpu import norm as gpu_norm
from vcjax.ops.moments import compute_variance
from vcjax.ops.precision import upcast

_ArrayTriple = tuple[jax.Array, jax.Array, jax.Array]


def batch_norm(rows: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float) -> tuple[jax.Array, ...]:
    """Normalize each channel with the statistics of the global batch.

    Args:
        rows: `[row_count, channels]`.
        scale: `[channels]`.
        bias: `[channels]`.
        epsilon: Added to the variance.

    Returns:
        The normalized rows, the mean and the biased variance, all in at least float32.
    """
    if _uses_gpu_kernels(rows):
        return gpu_norm.batch_norm(upcast(rows), scale, bias, epsilon)
    return _batch_norm(rows, scale, bias, epsilon)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _batch_norm(rows: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float) -> _ArrayTriple:
    """Portable batch normalization, whose backward pass stores no activation except the input."""
    is_half_precision = rows.dtype.itemsize < 4
    rows = upcast(rows)
    mean = collectives.all_reduce_mean(rows.mean(0))
    if is_half_precision:
        variance = compute_variance(mean, collectives.all_reduce_mean(jnp.square(rows).mean(0)))
    else:
        # The barrier prevents common subexpression elimination of `rows - mean`, so XLA fuses the difference into
        # each consumer instead of storing it.
        variance = collectives.all_reduce_mean(jnp.square(rows - lax.optimization_barrier(mean)).mean(0))
    return (rows - mean) * (scale * lax.rsqrt(variance + epsilon)) + bias, mean, variance


@_batch_norm.defjvp
def _batch_norm_jvp(epsilon: float, primals: _ArrayTriple, tangents: _ArrayTriple) -> tuple[_ArrayTriple, _ArrayTriple]:
    """JVP rule whose transpose is two reductions and one elementwise pass over the input."""
    (rows, scale, _), (d_rows, d_scale, d_bias) = primals, tangents
    output, mean, variance = _batch_norm(*primals, epsilon)
    rows, d_rows = upcast(rows), upcast(d_rows)
    inverse_std = lax.rsqrt(variance + epsilon)
    gain = scale * inverse_std
    d_mean, d_squares = collectives.all_reduce_mean((d_rows.mean(0), (d_rows * (rows - mean)).sum(0)))
    d_gain = d_scale * inverse_std - gain * (d_squares / (len(rows) * (variance + epsilon)))
    centered = rows - lax.optimization_barrier((mean, variance))[0]
    d_output = d_rows * gain + centered * d_gain + (d_bias - d_mean * gain)
    return (output, mean, variance), (d_output, d_mean, d_squares * (2 / len(rows)))


def masked_batch_norm(
    rows: jax.Array, mask: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float
) -> tuple[jax.Array, jax.Array, jax.Array, Any]:
    """Normalize each channel with the statistics of the valid rows of the global batch.

    Args:
        rows: `[row_count, channels]`.
        mask: `[row_count]`, true for the rows to include in the statistics.
        scale: `[channels]`.
        bias: `[channels]`.
        epsilon: Added to the variance.

    Returns:
        The normalized rows, the mean, the biased variance, and the mean number of valid rows per device.
    """
    rows = upcast(rows)
    count = jnp.maximum(collectives.all_reduce_mean(mask.sum().astype(rows.dtype)), 1 / collectives.get_device_count())
    mean = collectives.all_reduce_mean(jnp.where(mask[:, None], rows, 0).sum(0)) / count
    variance = collectives.all_reduce_mean(jnp.where(mask[:, None], jnp.square(rows - mean), 0).sum(0)) / count
    return (rows - mean) * (scale * lax.rsqrt(variance + epsilon)) + bias, mean, variance, count


def batch_norm_inference(x: jax.Array, mean: jax.Array, gain: jax.Array, bias: jax.Array) -> jax.Array:
    """Normalize each channel with running statistics: `(x - mean) * gain + bias`.

    Args:
        x: `[..., channels]`.
        mean: Running mean, `[channels]`.
        gain: The scale divided by the running standard deviation, `[channels]`.
        bias: `[channels]`.

    Returns:
        An array with the shape and dtype of `x`.
    """
    if dispatch.reference_ops_enabled():  # Other runtimes fold this form into the preceding convolution.
        return (upcast(x) * gain + (bias - mean * gain)).astype(x.dtype)
    return ((upcast(x).reshape(-1, len(mean)) - mean) * gain + bias).reshape(x.shape).astype(x.dtype)


def layer_norm(x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float) -> jax.Array:
    """Normalize over the last axis.

    Args:
        x: `[..., features]`.
        scale: `[features]`.
        bias: `[features]`.
        epsilon: Added to the variance.

    Returns:
        An array with the shape of `x`, in at least float32.
    """
    centered = upcast(x) - upcast(x).mean(-1, keepdims=True)
    normalized = centered * lax.rsqrt(jnp.square(centered).mean(-1, keepdims=True) + epsilon)
    if _uses_gpu_kernels(x):
        return gpu_norm.apply_layer_norm_affine(normalized, x, upcast(scale), upcast(bias), epsilon)
    return normalized * scale + bias


def group_norm(rows: jax.Array, scale: jax.Array, bias: jax.Array, groups: int, epsilon: float) -> jax.Array:
    """Normalize each example over its pixels and over groups of consecutive channels.

    Args:
        rows: `[batch, pixels, channels]`.
        scale: `[channels]`.
        bias: `[channels]`.
        groups: Number of channel groups.
        epsilon: Added to the variance.

    Returns:
        An array with the shape of `rows`, in at least float32.
    """
    if _uses_gpu_kernels(rows):
        return gpu_norm.group_norm(upcast(rows), scale, bias, groups, epsilon)

    def compute_group_mean(values: jax.Array) -> jax.Array:
        # Reducing over pixels first keeps the large reduction vectorized.
        means = values.mean(1).reshape(rows.shape[0], 1, groups, -1).mean(-1)
        return means.repeat(rows.shape[-1] // groups, axis=-1)

    centered = upcast(rows) - compute_group_mean(upcast(rows))
    return centered * (scale * lax.rsqrt(compute_group_mean(jnp.square(centered)) + epsilon)) + bias


def _uses_gpu_kernels(x: jax.Array) -> bool:
    return x.dtype.itemsize == 2 and dispatch.gpu_optimization_enabled("fused_norms")
