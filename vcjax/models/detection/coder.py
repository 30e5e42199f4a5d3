"""Encoding of a box as offsets from a reference box (Girshick et al., 2014)."""

import math

import jax
import jax.numpy as jnp

_MAX_LOG_SCALE = math.log(1000 / 16)
_MIN_SIZE = 1e-6  # Keeps padding, which has zero size, from producing NaN.

Deviations = tuple[float, float]
"""The standard deviations that normalize the center offsets and the log size ratios."""


def _get_centers_and_sizes(boxes: jax.Array) -> tuple[jax.Array, jax.Array]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def encode_boxes(boxes: jax.Array, references: jax.Array, deviations: Deviations = (1, 1)) -> jax.Array:
    """Convert boxes to regression targets.

    Args:
        boxes: `[..., 4]` boxes.
        references: `[..., 4]` anchors or proposals.
        deviations: The divisors of the center offsets and of the log size ratios.

    Returns:
        `[..., 4]` offsets: the x and y shift of the center in units of the reference's size, followed by the logarithms
        of the width ratio and the height ratio.
    """
    centers, sizes = _get_centers_and_sizes(boxes)
    reference_centers, reference_sizes = _get_centers_and_sizes(references)
    sizes, reference_sizes = jnp.maximum(sizes, _MIN_SIZE), jnp.maximum(reference_sizes, _MIN_SIZE)
    shifts = (centers - reference_centers) / reference_sizes / deviations[0]
    log_scales = jnp.log(sizes / reference_sizes) / deviations[1]
    return jnp.concatenate([shifts, log_scales], -1)


def decode_boxes(offsets: jax.Array, references: jax.Array, deviations: Deviations = (1, 1)) -> jax.Array:
    """Invert `encode_boxes`. A side grows by a factor of at most 1000 / 16.

    Args:
        offsets: `[..., 4]` offsets in the format of `encode_boxes`.
        references: `[..., 4]` anchors or proposals.
        deviations: The values that were passed to `encode_boxes`.

    Returns:
        `[..., 4]` boxes.
    """
    reference_centers, reference_sizes = _get_centers_and_sizes(references)
    centers = reference_centers + offsets[..., :2] * deviations[0] * reference_sizes
    half_sizes = reference_sizes / 2 * jnp.exp(jnp.minimum(offsets[..., 2:] * deviations[1], _MAX_LOG_SCALE))
    return jnp.concatenate([centers - half_sizes, centers + half_sizes], -1)
