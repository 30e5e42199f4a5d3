"""On-device transforms from decoded uint8 images to a classification or embedding model's input."""

from collections.abc import Sequence

import dm_pix
import jax
import jax.numpy as jnp

from vcjax import ops
from vcjax.config.data import AugmentConfig
from vcjax.preprocessing import Preprocessing, Size, compute_center_offset

_ERASING_ATTEMPTS = 10


def resize_and_center_crop(images: jax.Array, preprocessing: Preprocessing) -> jax.Array:
    """Resize decoded images to `preprocessing.resized_size` if necessary, and crop their center.

    Args:
        images: uint8 `[batch, *preprocessing.decoded_size, 3]`.
        preprocessing: The model's preprocessing.

    Returns:
        `[batch, *preprocessing.size, 3]`, with values in [0, 255].
    """
    return _center_crop(_upsample(images, preprocessing), preprocessing)


def evaluation_view(images: jax.Array, preprocessing: Preprocessing) -> jax.Array:
    """Apply the evaluation transform: `resize_and_center_crop`, then `normalize_images`.

    Args:
        images: uint8 `[batch, *preprocessing.decoded_size, 3]`, as `vcjax.data.decode.resize` produces them.
        preprocessing: The model's preprocessing.

    Returns:
        The model's input, float32 `[batch, *preprocessing.size, 3]`.
    """
    return normalize_images(resize_and_center_crop(images, preprocessing), preprocessing)


def augment_images(images: jax.Array, key: jax.Array, preprocessing: Preprocessing, config: AugmentConfig) -> jax.Array:
    """Apply the training transform: random crop, shift, flip, rotation, color change, erasing and normalization.

    Args:
        images: uint8 `[batch, *preprocessing.decoded_size, 3]`.
        key: The PRNG key, from which one key per example is derived.
        preprocessing: The model's preprocessing.
        config: Enables each augmentation and sets its strength.

    Returns:
        The model's input, float32 `[batch, *preprocessing.size, 3]`.
    """

    def augment_example(image: jax.Array, key: jax.Array) -> jax.Array:
        # Resuming a stored run depends on the index of each key.
        keys = [jax.random.fold_in(key, index) for index in range(9)]
        crop_key, flip_key, rotation_key, *color_keys, pad_key, erase_key, mask_key = keys
        if config.random_crop:
            image = dm_pix.random_crop(crop_key, image, (*preprocessing.size, 3))
        else:
            image = _center_crop(image, preprocessing)
        if config.pad:
            margins = [(round(config.pad * side),) * 2 for side in preprocessing.size]
            image = jnp.asarray(dm_pix.random_crop(pad_key, jnp.pad(image, [*margins, (0, 0)]), image.shape))
        image = jnp.asarray(dm_pix.random_flip_left_right(flip_key, image, probability=config.flip))
        if config.rotation:
            image = rotate(image, config.rotation * jax.random.uniform(rotation_key, minval=-1))
        image = augment_colors(image, color_keys, config)
        if config.erase:
            mask = jax.random.bernoulli(erase_key, config.erase) & sample_erasing_mask(mask_key, preprocessing.size)
            image = jnp.where(mask[..., None], 255 * jnp.array(preprocessing.mean), image)
        return image

    images = _upsample(images, preprocessing)
    images = jax.vmap(augment_example)(images, ops.make_example_keys(key, images.shape[0]))
    return normalize_images(images, preprocessing)


def augment_colors(image: jax.Array, keys: Sequence[jax.Array], config: AugmentConfig) -> jax.Array:
    """Apply random grayscale conversion, posterization and brightness scaling to one image.

    Args:
        image: `[height, width, 3]`, with values in [0, 255].
        keys: Three PRNG keys, one per augmentation.
        config: Enables each augmentation and sets its strength.

    Returns:
        A float32 image of the same shape and range.
    """
    grayscale_key, posterize_key, brightness_key = keys
    image = image.astype(jnp.float32)
    if config.grayscale:
        gray = jnp.round(dm_pix.rgb_to_grayscale(image))
        image = jnp.where(jax.random.bernoulli(grayscale_key, config.grayscale), gray, image)
    if config.posterize:
        image = jnp.where(jax.random.bernoulli(posterize_key, config.posterize), jnp.floor(image / 16) * 16, image)
    if config.brightness:
        image = (image * (1 + config.brightness * jax.random.uniform(brightness_key, minval=-1))).clip(0, 255)
    return image


def crop_and_resize(image: jax.Array, origin: jax.Array, scale: jax.Array, size: Size) -> jax.Array:
    """Crop one image and resample it bilinearly.

    Args:
        image: `[height, width, 3]`.
        origin: The (y, x) of the crop's top left corner, in input pixels.
        scale: The (y, x) magnification, in output pixels per input pixel.
        size: The (height, width) of the output.

    Returns:
        float32 `[*size, 3]`.
    """
    return jax.image.scale_and_translate(
        image.astype(jnp.float32), (*size, 3), (0, 1), scale, -origin * scale, "linear"
    )


def rotate(image: jax.Array, degrees: jax.Array) -> jax.Array:
    """Rotate one image about its center, with nearest-neighbor interpolation, as torchvision does.

    `dm_pix.rotate` computes coordinates for every channel of every pixel, which takes several times as long.

    Args:
        image: `[height, width, channels]`.
        degrees: The counterclockwise angle.

    Returns:
        An image of the same shape, with zeros in the uncovered corners.
    """
    height, width = image.shape[:2]
    y = jnp.arange(height)[:, None] - (height - 1) / 2
    x = jnp.arange(width) - (width - 1) / 2
    cos, sin = jnp.cos(jnp.radians(degrees)), jnp.sin(jnp.radians(degrees))
    rows = jnp.round(cos * y + sin * x + (height - 1) / 2).astype(int)
    columns = jnp.round(cos * x - sin * y + (width - 1) / 2).astype(int)
    return image.at[rows, columns].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def sample_erasing_mask(key: jax.Array, size: Size) -> jax.Array:
    """Sample the rectangle of random erasing (Zhong et al., 2020).

    As in torchvision, ten shapes are sampled, and the first that fits in the image is used.

    Args:
        key: The PRNG key.
        size: The (height, width) of the image.

    Returns:
        A boolean mask of shape `size` that is true in the rectangle. It is all false if no shape fits.
    """
    area_key, ratio_key, origin_key = jax.random.split(key, 3)
    areas = size[0] * size[1] * jax.random.uniform(area_key, (_ERASING_ATTEMPTS, 1), minval=0.02, maxval=0.4)
    aspect_ratios = 0.3 ** jax.random.uniform(ratio_key, (_ERASING_ATTEMPTS, 1), minval=-1)
    shapes = jnp.round(jnp.sqrt(areas * aspect_ratios ** jnp.array([1, -1]))).astype(int)
    fits = (shapes < jnp.array(size)).all(1)
    shape = shapes[fits.argmax()] * fits.any()
    start = jax.random.randint(origin_key, (2,), 0, jnp.array(size) - shape + 1)
    rows, columns = (
        (start[axis] <= jnp.arange(side)) & (jnp.arange(side) < start[axis] + shape[axis])
        for axis, side in enumerate(size)
    )
    return rows[:, None] & columns


def _upsample(images: jax.Array, preprocessing: Preprocessing) -> jax.Array:
    """Resize `images` to `preprocessing.resized_size`. They have another size only with `reduce_to`."""
    if images.shape[1:3] == preprocessing.resized_size:
        return images
    shape = (images.shape[0], *preprocessing.resized_size, 3)
    return jax.image.resize(images.astype(jnp.float32), shape, preprocessing.interpolation).clip(0, 255)


def _center_crop(images: jax.Array, preprocessing: Preprocessing) -> jax.Array:
    height, width = preprocessing.size
    top = compute_center_offset(images.shape[-3], height)
    left = compute_center_offset(images.shape[-2], width)
    return images[..., top : top + height, left : left + width, :]


def normalize_images(images: jax.Array, preprocessing: Preprocessing) -> jax.Array:
    """Scale images to [0, 1], subtract the mean and divide by the standard deviation.

    Args:
        images: `[..., 3]`, with values in [0, 255].
        preprocessing: The source of `mean` and `std`.

    Returns:
        float32 images of the same shape.
    """
    return (images.astype(jnp.float32) / 255 - jnp.array(preprocessing.mean)) / jnp.array(preprocessing.std)
