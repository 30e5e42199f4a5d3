"""Sliding windows expressed as array slices, which XLA vectorizes on a CPU."""

import jax
import jax.numpy as jnp
from jax import lax


def extract_window_taps(
    x: jax.Array, axis: int, window: int, stride: int, padding: int, fill: float = 0
) -> list[jax.Array]:
    """Slice an array into the taps of a one-dimensional sliding window.

    Args:
        x: Input array.
        axis: Axis that the window slides along.
        window: Window length.
        stride: Distance between consecutive windows.
        padding: Number of elements added on both sides of `axis`.
        fill: Value of the padding.

    Returns:
        `window` arrays. Array `i` holds element `i` of every window, with one entry per window along `axis`.
    """

    def pad_axis(y: jax.Array, before: int, after: int) -> jax.Array:
        padding_config = [(before, after, 0) if index == axis else (0, 0, 0) for index in range(y.ndim)]
        return lax.pad(y, jnp.asarray(fill, y.dtype), padding_config)

    window_count = (x.shape[axis] + 2 * padding - window) // stride + 1
    # A polyphase decomposition of the axis avoids strided slices, whose gradients are slow.
    x = pad_axis(x, 0, -x.shape[axis] % stride)
    phases = x.reshape(*x.shape[:axis], -1, stride, *x.shape[axis + 1 :])
    taps = []
    for tap_index in range(window):
        shift, phase = divmod(tap_index - padding, stride)
        tap = lax.index_in_dim(phases, phase, axis + 1, keepdims=False)
        taps.append(pad_axis(tap, -shift, window_count + shift - tap.shape[axis]))
    return taps
