"""Crops and color distortions that create views of one letterboxed image for self-supervised learning."""

import dm_pix
import jax
import jax.numpy as jnp

from vcjax.data.augment.images import crop_and_resize
from vcjax.preprocessing import Size

_CROP_ATTEMPTS = 10


def crop_at_position(
    image: jax.Array, extent: jax.Array, size: Size, side_fraction: float = 1, position: float = 0.5
) -> jax.Array:
    """Crop a square at a fixed position, and resize it.

    Args:
        image: A letterboxed image, `[height, width, 3]`, with values in [0, 255].
        extent: Its (height, width) without padding.
        size: The (height, width) of the output.
        side_fraction: The side of the square, as a fraction of the shorter side of `extent`.
        position: The position of the square, from 0 (top left) to 1 (bottom right).

    Returns:
        float32 `[*size, 3]`, with values in [0, 255].
    """
    side = side_fraction * extent.min()
    return crop_and_resize(image, position * (extent - side), jnp.array(size) / side, size)


def random_resized_crop(image: jax.Array, extent: jax.Array, key: jax.Array, size: Size, min_area: float) -> jax.Array:
    """Apply torchvision's `RandomResizedCrop` and a random horizontal flip.

    The crop has the first of ten sampled shapes that fits in `extent`, or else that of the largest square.

    Args:
        image: A letterboxed image, `[height, width, 3]`, with values in [0, 255].
        extent: Its (height, width) without padding.
        key: The PRNG key.
        size: The (height, width) of the output.
        min_area: The minimum area of the crop, as a fraction of the area of `extent`.

    Returns:
        float32 `[*size, 3]`, with values in [0, 255].
    """
    area_key, ratio_key, origin_key, flip_key = jax.random.split(key, 4)
    areas = extent.prod() * jax.random.uniform(area_key, (_CROP_ATTEMPTS, 1), minval=min_area)
    ratio_exponents = jax.random.uniform(ratio_key, (_CROP_ATTEMPTS, 1), minval=-1) * jnp.array([1, -1])
    shapes = jnp.sqrt(areas * (4 / 3) ** ratio_exponents)
    fits = (shapes <= extent).all(1)
    shape = jnp.where(fits.any(), shapes[fits.argmax()], extent.min())
    origin = jax.random.uniform(origin_key, (2,)) * (extent - shape)
    crop = crop_and_resize(image, origin, jnp.array(size) / shape, size)
    return jnp.asarray(dm_pix.random_flip_left_right(flip_key, crop))


def distort_image(image: jax.Array, key: jax.Array, blur_probability: float, solarize_probability: float) -> jax.Array:
    """Apply MoBY's random color jitter, grayscale conversion, Gaussian blur and solarization to one image.

    Args:
        image: `[height, width, 3]`, with values in [0, 255].
        key: The PRNG key.
        blur_probability: The probability of the blur.
        solarize_probability: The probability of solarization.

    Returns:
        A floating-point image of the same shape and range.
    """
    jitter_key, apply_key, sigma_key = jax.random.split(key, 3)
    max_jitter = jnp.array([0.4, 0.4, 0.2, 0.1])
    brightness, contrast, saturation, hue = jax.random.uniform(jitter_key, (4,), minval=-1) * max_jitter
    probabilities = jnp.array([0.8, 0.2, blur_probability, solarize_probability])
    use_jitter, use_grayscale, use_blur, use_solarize = jax.random.bernoulli(apply_key, probabilities)

    image = image / 255
    jittered = (image * (1 + brightness)).clip(0, 1)
    jittered = (jittered + contrast * (jittered - _to_grayscale(jittered).mean())).clip(0, 1)
    jittered = (jittered + saturation * (jittered - _to_grayscale(jittered))).clip(0, 1)
    image = jnp.where(use_jitter, rotate_hue(jittered, hue), image)
    image = jnp.where(use_grayscale, _to_grayscale(image), image)
    image = jnp.where(use_blur, _gaussian_blur(image, jax.random.uniform(sigma_key, minval=0.1, maxval=2)), image)
    return 255 * jnp.where(use_solarize, dm_pix.solarize(image, 0.5), image)


def rotate_hue(image: jax.Array, delta: jax.Array) -> jax.Array:
    """Add `delta` to the hue of an image.

    `dm_pix.adjust_hue` finds a pixel's largest channel by comparing each with the maximum for equality. If XLA
    recomputes a channel with different rounding, none is equal and the hue is wrong. This function compares the
    channels with each other, so it is continuous in all of them.

    Args:
        image: `[height, width, 3]` RGB, with values in [0, 1].
        delta: The rotation, as a fraction of the color circle.

    Returns:
        An RGB image of the same shape and range.
    """
    red, green, blue = jnp.unstack(image, axis=-1)
    value = image.max(-1)
    chroma = value - image.min(-1)
    scale = 1 / (6 * jnp.where(chroma > 0, chroma, 1))
    hue = jnp.where(green >= blue, scale * (blue - red) + 1 / 3, scale * (red - green) + 2 / 3)
    hue = jnp.where((red >= green) & (red >= blue), scale * (green - blue), hue)
    saturation = chroma / jnp.where(value > 0, value, 1)
    return jnp.asarray(dm_pix.hsv_to_rgb(jnp.stack([hue + delta, saturation, value], axis=-1)))


def _to_grayscale(image: jax.Array) -> jax.Array:
    return jnp.asarray(dm_pix.rgb_to_grayscale(image))


def _gaussian_blur(image: jax.Array, sigma: jax.Array) -> jax.Array:
    """Blur with two matrix products. dm-pix's grouped convolution is very slow on a CPU, and darkens the borders."""

    def make_blur_matrix(length: int) -> jax.Array:
        weights = jax.nn.softmax(-0.5 * jnp.square((jnp.arange(length)[:, None] - jnp.arange(length)) / sigma))
        # Smaller weights would produce denormal numbers, which are slow on a CPU.
        return jnp.where(weights > 1e-8, weights, 0)

    height, width = image.shape[:2]
    return jnp.einsum("ih,hwc,jw->ijc", make_blur_matrix(height), image, make_blur_matrix(width))
