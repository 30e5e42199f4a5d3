"""Padding at the bottom and right of NHWC feature maps."""

import jax
import jax.numpy as jnp

from vcjax.preprocessing import Size, to_size


def pad_to_multiple(x: jax.Array, multiple: int | Size, mode: str = "constant") -> jax.Array:
    """Pad the bottom and right of a feature map until its height and width are divisible by `multiple`.

    Args:
        x: `[batch, height, width, channels]`.
        multiple: One divisor for both axes, or a `(height, width)` pair.
        mode: Padding mode of `jnp.pad`. The default pads with zeros.

    Returns:
        The padded feature map.
    """
    height_multiple, width_multiple = to_size(multiple)
    return jnp.pad(x, ((0, 0), (0, -x.shape[1] % height_multiple), (0, -x.shape[2] % width_multiple), (0, 0)), mode)


def make_valid_mask(x: jax.Array, sizes: jax.Array, stride: int = 1) -> jax.Array:
    """Build the mask of the feature map positions that lie inside the unpadded images.

    Args:
        x: `[batch, height, width, ...]`. Only its shape is used.
        sizes: Unpadded image sizes `[batch, 2]`, as `(height, width)`.
        stride: Stride of `x` relative to the images.

    Returns:
        A boolean array `[batch, height, width]`, false at padding.
    """
    valid_rows = stride * jnp.arange(x.shape[1]) < sizes[:, 0, None]
    valid_columns = stride * jnp.arange(x.shape[2]) < sizes[:, 1, None]
    return valid_rows[:, :, None] & valid_columns[:, None]
