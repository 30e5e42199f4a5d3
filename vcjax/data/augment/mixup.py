"""Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019)."""

import jax
import jax.numpy as jnp

from vcjax import ops

_MIXUP_ALPHA = 0.8  # as in DeiT; its CutMix alpha of 1 is a uniform distribution of the area


def apply_mixup_cutmix(images: jax.Array, key: jax.Array, mixup: float, cutmix: float) -> tuple[jax.Array, jax.Array]:
    """Mix each image with the next one in the global batch, by Mixup, by CutMix or not at all.

    Args:
        images: Floating-point `[batch, height, width, 3]`.
        key: The PRNG key, from which one key per example is derived.
        mixup: The probability of Mixup for each image.
        cutmix: The probability of CutMix for each image.

    Returns:
        The mixed images, and the `[batch]` fraction of each that comes from the next image.
    """
    image_size = jnp.array(images.shape[1:3])

    def sample_pixel_weights(key: jax.Array) -> jax.Array:
        method_key, mixup_key, area_key, center_key = jax.random.split(key, 4)
        half_size = image_size * jnp.sqrt(jax.random.uniform(area_key)) / 2
        center = image_size * jax.random.uniform(center_key, (2,))
        rows, columns = (
            abs(jnp.arange(length) + 0.5 - center[axis]) < half_size[axis]
            for axis, length in enumerate(images.shape[1:3])
        )
        method_sample = jax.random.uniform(method_key)
        mixup_weight = jax.random.beta(mixup_key, _MIXUP_ALPHA, _MIXUP_ALPHA)
        cutmix_mask = (method_sample < mixup + cutmix) & rows[:, None] & columns
        return jnp.where(method_sample < mixup, mixup_weight, cutmix_mask)

    weights = jax.vmap(sample_pixel_weights)(ops.make_example_keys(key, len(images)))
    return images + weights[..., None] * (ops.roll_global_batch(images) - images), weights.mean((1, 2))
