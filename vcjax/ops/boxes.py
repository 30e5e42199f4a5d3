"""Geometry of bounding boxes in `(xmin, ymin, xmax, ymax)` format. Leading axes are broadcast."""

import jax
import jax.numpy as jnp

_MIN_AREA = 1e-12  # Avoids division by zero for empty boxes, such as padding.
_MIN_SIDE_LENGTH = 1e-3


def box_area(boxes: jax.Array) -> jax.Array:
    """Compute the areas of boxes.

    Args:
        boxes: `[..., 4]`.

    Returns:
        The areas, `[...]`.
    """
    xmin, ymin, xmax, ymax = _split_coordinates(boxes)
    return (xmax - xmin) * (ymax - ymin)


def box_iou(a: jax.Array, b: jax.Array) -> jax.Array:
    """Compute the intersection over union (IoU) of boxes.

    Args:
        a: `[..., 4]`. For all pairs of two lists of boxes, pass `a[:, None]`.
        b: `[..., 4]`, broadcastable with `a`.

    Returns:
        The IoUs, `[...]`.
    """
    intersection, union = _compute_intersection_and_union(a, b)
    return intersection / union


def box_giou(a: jax.Array, b: jax.Array) -> jax.Array:
    """Compute the generalized IoU of boxes (Rezatofighi et al., 2019).

    It is the IoU minus the fraction of the smallest enclosing box that neither box covers.

    Args:
        a: `[..., 4]`.
        b: `[..., 4]`, broadcastable with `a`.

    Returns:
        The generalized IoUs, `[...]`.
    """
    intersection, union = _compute_intersection_and_union(a, b)
    enclosing_size = jnp.maximum(a[..., 2:], b[..., 2:]) - jnp.minimum(a[..., :2], b[..., :2])
    enclosing_area = jnp.maximum(enclosing_size.prod(-1), _MIN_AREA)
    return intersection / union - (enclosing_area - union) / enclosing_area


def clip_boxes(boxes: jax.Array, size: jax.Array) -> jax.Array:
    """Clip boxes to the bounds of their images.

    Args:
        boxes: `[..., 4]`.
        size: Image sizes `[..., 2]`, as `(height, width)`.

    Returns:
        The clipped boxes, `[..., 4]`.
    """
    return boxes.clip(0, jnp.tile(size[..., ::-1], 2).astype(boxes.dtype))


def has_area(boxes: jax.Array) -> jax.Array:
    """Test whether boxes have a positive width and height.

    Args:
        boxes: `[..., 4]`.

    Returns:
        A boolean array `[...]`, false for boxes that are empty, have swapped coordinates or contain NaN.
    """
    xmin, ymin, xmax, ymax = _split_coordinates(boxes)
    return (xmax - xmin >= _MIN_SIDE_LENGTH) & (ymax - ymin >= _MIN_SIDE_LENGTH)


def _split_coordinates(boxes: jax.Array) -> list[jax.Array]:
    # Separate arrays let a CPU vectorize over the boxes instead of over four coordinates.
    return [boxes[..., index] for index in range(4)]


def _compute_intersection_and_union(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    a_xmin, a_ymin, a_xmax, a_ymax = _split_coordinates(a)
    b_xmin, b_ymin, b_xmax, b_ymax = _split_coordinates(b)
    width = jax.nn.relu(jnp.minimum(a_xmax, b_xmax) - jnp.maximum(a_xmin, b_xmin))
    height = jax.nn.relu(jnp.minimum(a_ymax, b_ymax) - jnp.maximum(a_ymin, b_ymin))
    return width * height, jnp.maximum(box_area(a) + box_area(b) - width * height, _MIN_AREA)
