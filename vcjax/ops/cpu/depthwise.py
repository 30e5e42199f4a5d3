"""Depthwise convolution for CPUs, where XLA's grouped convolution is about 50 times slower.

The convolution is a sum of shifted slices, which XLA fuses into one vectorized loop. Automatic differentiation of
that form gives slow gradients, so they are written explicitly. Each of the three arrays (input, kernel and output) is
a bilinear function of the other two, so a single primitive that can compute any of them is closed under
differentiation. Unlike a `custom_vjp`, the primitive also supports forward mode.
"""

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from vcjax.ops.precision import upcast

# LLVM vectorizes over channels only if it has unrolled the inner loop, which it does up to about this size.
_MAX_UNROLLED_PRODUCTS = 70
_MAX_SEGMENT_LENGTH = 16


class _AxisGeometry(NamedTuple):
    """Geometry of the convolution along one spatial axis."""

    input_size: int
    kernel_size: int
    stride: int
    padding: int

    @property
    def output_size(self) -> int:
        return (self.input_size + 2 * self.padding - self.kernel_size) // self.stride + 1

    @property
    def input_padding(self) -> tuple[int, int]:
        return self.padding, self.padding

    @property
    def input_blocks(self) -> int:
        """Number of blocks of `stride` elements that cover the input."""
        return math.ceil(self.input_size / self.stride)

    @property
    def kernel_padding(self) -> tuple[int, int]:
        """Zero padding that aligns the kernel with the input blocks."""
        before = -self.padding % self.stride
        return before, -(before + self.kernel_size) % self.stride

    @property
    def kernel_blocks(self) -> int:
        """Number of blocks of `stride` elements in the padded kernel."""
        return (self.kernel_size + sum(self.kernel_padding)) // self.stride

    @property
    def output_padding(self) -> tuple[int, int]:
        """Zero padding of the output that lets every input block be combined with every kernel block."""
        shift = math.ceil(self.padding / self.stride)
        return self.kernel_blocks - 1 - shift, self.input_blocks + shift - self.output_size


_Geometry = tuple[_AxisGeometry, _AxisGeometry]


def is_supported(x: jax.Array, kernel: jax.Array, stride: int, padding: tuple[int, int]) -> bool:
    """Return whether `depthwise_conv2d` applies: the output is not empty, and `padding` is at most half the kernel."""
    geometry = _get_geometry(x, kernel, stride, padding)
    return all(axis.output_size > 0 and 0 <= axis.padding <= axis.kernel_size // 2 for axis in geometry)


def depthwise_conv2d(x: jax.Array, kernel: jax.Array, stride: int, padding: tuple[int, int]) -> jax.Array:
    """Convolve each channel with a separate filter. The arguments must satisfy `is_supported`.

    Args:
        x: `[batch, height, width, channels]`.
        kernel: `[kernel_height, kernel_width, 1, channels]`, in the dtype of `x`.
        stride: Stride along both spatial axes.
        padding: Number of zero rows and columns added on both sides.

    Returns:
        `[batch, out_height, out_width, channels]`.
    """
    # Adding zero makes both operands vary over the same mesh axes under `shard_map`.
    x, kernel = x + jnp.zeros_like(kernel, shape=()), kernel + jnp.zeros_like(x, shape=())
    return _depthwise_p.bind(x, kernel, target="output", geometry=_get_geometry(x, kernel, stride, padding))


def _get_geometry(x: jax.Array, kernel: jax.Array, stride: int, padding: tuple[int, int]) -> _Geometry:
    return (
        _AxisGeometry(x.shape[1], kernel.shape[0], stride, padding[0]),
        _AxisGeometry(x.shape[2], kernel.shape[1], stride, padding[1]),
    )


def _sum_terms(terms: Iterable[jax.Array]) -> jax.Array:
    return functools.reduce(operator.add, terms)


def _pad_spatial(x: jax.Array, row_padding: tuple[int, int], column_padding: tuple[int, int]) -> jax.Array:
    """Zero-pad behind a barrier, so that XLA cannot cancel the padding against a slice and store both arrays."""
    return lax.optimization_barrier(jnp.pad(x, ((0, 0), row_padding, column_padding, (0, 0))))


def _extract_taps(padded: jax.Array, rows: _AxisGeometry, columns: _AxisGeometry, out_width: int) -> list[jax.Array]:
    """Return, for every kernel tap, the input value that it multiplies at every output position."""
    stride = rows.stride
    row_span, column_span = (rows.output_size - 1) * stride + 1, (out_width - 1) * stride + 1
    row_slices = [lax.slice_in_dim(padded, i, i + row_span, stride, axis=1) for i in range(rows.kernel_size)]
    return [
        upcast(lax.slice_in_dim(row_slice, j, j + column_span, stride, axis=2))
        for row_slice in row_slices
        for j in range(columns.kernel_size)
    ]


def _compute_output(x: jax.Array, kernel: jax.Array, rows: _AxisGeometry, columns: _AxisGeometry) -> jax.Array:
    padded = _pad_spatial(x, rows.input_padding, columns.input_padding)
    taps = _extract_taps(padded, rows, columns, columns.output_size)
    weights = upcast(kernel).reshape(len(taps), -1)
    return _sum_terms(tap * weight for tap, weight in zip(taps, weights, strict=True))


def _compute_input_gradient(
    kernel: jax.Array, d_output: jax.Array, rows: _AxisGeometry, columns: _AxisGeometry
) -> jax.Array:
    """Compute all phases of the stride at once, which avoids inserting zeros between the values of `d_output`."""
    stride, height, width = rows.stride, rows.input_blocks, columns.input_blocks
    padded = upcast(_pad_spatial(d_output, rows.output_padding, columns.output_padding))
    blocks = jnp.pad(upcast(kernel[:, :, 0]), (rows.kernel_padding, columns.kernel_padding, (0, 0)))
    blocks = blocks.reshape(rows.kernel_blocks, stride, columns.kernel_blocks, 1, stride, -1)
    phases = _sum_terms(
        padded[:, i : i + height, None, j : j + width, None]
        * blocks[rows.kernel_blocks - 1 - i, :, columns.kernel_blocks - 1 - j]
        for i in range(rows.kernel_blocks)
        for j in range(columns.kernel_blocks)
    )
    d_input = phases.reshape(len(d_output), height * stride, width * stride, -1)
    return d_input[:, : rows.input_size, : columns.input_size]


def _compute_kernel_gradient(
    x: jax.Array, d_output: jax.Array, rows: _AxisGeometry, columns: _AxisGeometry
) -> jax.Array:
    """Sum short row segments for several taps in one pass, then reduce the much smaller partial sums."""
    tap_count, width = rows.kernel_size * columns.kernel_size, columns.output_size
    taps_per_pass = tap_count if tap_count <= 9 and width > _MAX_SEGMENT_LENGTH else columns.kernel_size
    segment_length = min(max(_MAX_UNROLLED_PRODUCTS // taps_per_pass, 1), _MAX_SEGMENT_LENGTH)
    segment_count = math.ceil(width / segment_length)
    extra_columns = -width % segment_count

    # Pad both arrays exactly as the forward pass and the input gradient do, so that XLA stores each only once.
    x = _pad_spatial(x, rows.input_padding, columns.input_padding)
    top, left = rows.output_padding[0], columns.output_padding[0]
    d_output = _pad_spatial(d_output, rows.output_padding, columns.output_padding)
    d_output = d_output[:, top : top + rows.output_size, left : left + width]
    if extra_columns:
        x = _pad_spatial(x, (0, 0), (0, extra_columns * columns.stride))
        d_output = _pad_spatial(d_output, (0, 0), (0, extra_columns))

    segmented_shape = len(x), rows.output_size, segment_count, -1, x.shape[3]
    taps = _extract_taps(x, rows, columns, width + extra_columns)
    products = [(tap * upcast(d_output)).reshape(segmented_shape) for tap in taps]
    zeros = [jnp.zeros((), products[0].dtype)] * taps_per_pass
    add_lists = functools.partial(jax.tree.map, operator.add)
    partial_sums = []
    for start in range(0, tap_count, taps_per_pass):
        partial_sums.extend(lax.reduce(products[start : start + taps_per_pass], zeros, add_lists, (3,)))
    tap_sums = jnp.stack([partial_sum.sum((0, 1, 2)) for partial_sum in partial_sums])
    return tap_sums.reshape(rows.kernel_size, columns.kernel_size, 1, -1)


_IMPLEMENTATIONS = {"input": _compute_input_gradient, "kernel": _compute_kernel_gradient, "output": _compute_output}


def _depthwise_impl(first: jax.Array, second: jax.Array, *, target: str, geometry: _Geometry) -> jax.Array:
    """Compute the `target` array from the other two, which are passed in the key order of `_IMPLEMENTATIONS`."""
    return _IMPLEMENTATIONS[target](first, second, *geometry).astype(first.dtype)


def _depthwise_abstract_eval(first: Any, second: Any, *, target: str, geometry: _Geometry) -> Any:
    rows, columns = geometry
    feature_map = second if target == "input" else first
    batch_size, _, _, channels = feature_map.shape
    shapes = {
        "input": (batch_size, rows.input_size, columns.input_size, channels),
        "kernel": (rows.kernel_size, columns.kernel_size, 1, channels),
        "output": (batch_size, rows.output_size, columns.output_size, channels),
    }
    return feature_map.update(shape=shapes[target], weak_type=False)


def _depthwise_transpose(
    index: int, cotangent: jax.Array, *operands: Any, target: str, geometry: _Geometry
) -> jax.Array:
    """Return the cotangent of `operands[index]`."""
    operand_names = [name for name in _IMPLEMENTATIONS if name != target]
    known_arrays = {target: cotangent, operand_names[1 - index]: operands[1 - index]}
    arguments = [known_arrays[name] for name in _IMPLEMENTATIONS if name in known_arrays]
    return _depthwise_p.bind(*arguments, target=operand_names[index], geometry=geometry)


def _depthwise_batching_rule(
    operands: tuple[jax.Array, ...], batch_axes: tuple[int | None, ...], **params: Any
) -> tuple[jax.Array, int]:
    """Merge the mapped axis into the channel axis, which is valid because channels are independent."""
    axis_size = next(x.shape[axis] for x, axis in zip(operands, batch_axes, strict=True) if axis is not None)
    merged = []
    for x, axis in zip(operands, batch_axes, strict=True):
        stacked = x[..., None, :].repeat(axis_size, axis=3) if axis is None else jnp.moveaxis(x, axis, 3)
        merged.append(stacked.reshape(*stacked.shape[:3], -1))
    result = _depthwise_p.bind(*merged, **params)
    return result.reshape(*result.shape[:3], axis_size, -1), 3


_depthwise_p = Primitive("vcjax_depthwise")
_depthwise_p.def_impl(jax.jit(_depthwise_impl, static_argnames=("target", "geometry")))
_depthwise_p.def_abstract_eval(_depthwise_abstract_eval)
mlir.register_lowering(_depthwise_p, mlir.lower_fun(_depthwise_impl, multiple_results=False))
ad.defbilinear(_depthwise_p, functools.partial(_depthwise_transpose, 0), functools.partial(_depthwise_transpose, 1))
batching.primitive_batchers[_depthwise_p] = _depthwise_batching_rule
