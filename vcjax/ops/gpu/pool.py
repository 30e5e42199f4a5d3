"""Max pooling whose backward pass reads a one-byte index per output."""

import einops
import jax
import jax.numpy as jnp
import numpy as np


def max_pool(x: jax.Array, window: int) -> jax.Array:
    """Take the maximum of non-overlapping windows, without padding.

    Args:
        x: `[batch, height, width, channels]`.
        window: Side length and stride of the square window.

    Returns:
        `[batch, height // window, width // window, channels]`.
    """
    x = x[:, : x.shape[1] // window * window, : x.shape[2] // window * window]
    return _reduce_windows(einops.rearrange(x, "n (h i) (w j) c -> n h w (i j) c", i=window, j=window))


@jax.custom_jvp
def _reduce_windows(windows: jax.Array) -> jax.Array:
    return windows.max(-2)


@_reduce_windows.defjvp
def _reduce_windows_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    (windows,), (d_windows,) = primals, tangents
    size = windows.shape[-2]
    indices = jax.lax.argmax(windows, windows.ndim - 2, np.min_scalar_type(size))
    is_maximum = indices[..., None, :] == jnp.arange(size, dtype=indices.dtype)[:, None]
    return _reduce_windows(windows), jnp.where(is_maximum, d_windows, 0).sum(-2)
