"""On-device augmentation and normalization of letterboxed images and their bounding boxes."""

import jax
import jax.numpy as jnp

from vcjax import ops
from vcjax.config.data import AugmentConfig
from vcjax.data.augment.images import augment_colors, crop_and_resize, normalize_images
from vcjax.preprocessing import Preprocessing, Size

_CROP_PROBABILITY = 0.5
_MIN_CROP_FRACTION = 0.6


def normalize_letterboxed_images(images: jax.Array, extents: jax.Array, preprocessing: Preprocessing) -> jax.Array:
    """Normalize letterboxed images, and set their padding to zero.

    Args:
        images: `[batch, height, width, 3]`, with values in [0, 255].
        extents: `[batch, 2]`, the (height, width) of each image without padding.
        preprocessing: The source of `mean` and `std`.

    Returns:
        float32 images of the same shape.
    """
    return jnp.where(ops.make_valid_mask(images, extents)[..., None], normalize_images(images, preprocessing), 0)


def augment_images_and_boxes(
    images: jax.Array, extents: jax.Array, boxes: jax.Array, key: jax.Array, output_size: Size, config: AugmentConfig
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Apply a random crop, flip and color augmentation to each image, and transform its boxes to match.

    Args:
        images: Letterboxed images, `[batch, height, width, 3]`, with values in [0, 255].
        extents: `[batch, 2]`, the (height, width) of each image without padding.
        boxes: `[batch, max_boxes, 4]`, as (xmin, ymin, xmax, ymax) in pixels.
        key: The PRNG key, from which one key per example is derived.
        output_size: The (height, width) of the output images, including padding.
        config: The augmentation settings.

    Returns:
        The float32 images in [0, 255], their extents and their boxes. A box outside the crop has zero area.
    """

    def augment_example(image: jax.Array, extent: jax.Array, boxes: jax.Array, key: jax.Array) -> tuple[jax.Array, ...]:
        crop_key, size_key, origin_key, flip_key, *color_keys = jax.random.split(key, 7)
        if config.random_crop or output_size != image.shape[:2]:
            crop_fractions = jax.random.uniform(size_key, (2,), minval=_MIN_CROP_FRACTION)
            should_crop = jax.random.bernoulli(crop_key, _CROP_PROBABILITY * config.random_crop)
            crop_size = extent * jnp.where(should_crop, crop_fractions, 1)
            origin = jax.random.uniform(origin_key, (2,)) * (extent - crop_size)
            scale = (jnp.array(output_size) / crop_size).min()
            image = crop_and_resize(image, origin, jnp.full(2, scale), output_size)
            extent = jnp.round(crop_size * scale).astype(extent.dtype).clip(1)
            boxes = ops.clip_boxes((boxes - jnp.tile(origin[::-1], 2)) * scale, extent)

        # Only the columns within the extent are flipped, so the padding stays on the right.
        should_flip = jax.random.bernoulli(flip_key, config.flip)
        width = extent[1]
        columns = jnp.arange(output_size[1])
        image = image[:, jnp.where(should_flip & (columns < width), width - 1 - columns, columns)]
        flipped_boxes = jnp.stack([width - boxes[:, 2], boxes[:, 1], width - boxes[:, 0], boxes[:, 3]], axis=-1)
        return augment_colors(image, color_keys, config), extent, jnp.where(should_flip, flipped_boxes, boxes)

    images, extents, boxes = jax.vmap(augment_example)(images, extents, boxes, ops.make_example_keys(key, len(images)))
    return images, extents, boxes
