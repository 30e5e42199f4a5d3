"""Random crops of padded images, and the boxes that move with them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vcjax.config.data import AugmentConfig
from vcjax.data.augment.boxes import augment_images_and_boxes
from vcjax.data.augment.multi_view import distort_image, random_resized_crop


@pytest.mark.parametrize(("output_size", "random_crop"), [((48, 80), False), ((36, 60), True)])
def test_augment_images_and_boxes_keeps_boxes_aligned_with_pixels(output_size, random_crop):
    images = np.zeros((32, 48, 80, 3), np.uint8)
    images[:, 12:30, 8:28] = 255
    extents, boxes = np.tile([48, 60], (32, 1)), np.tile([8.0, 12, 28, 30], (32, 1, 1))
    config = AugmentConfig(random_crop=random_crop)
    augment = jax.jit(functools.partial(augment_images_and_boxes, output_size=output_size, config=config))

    images, extents, boxes = jax.device_get(augment(images, extents, boxes, jax.random.key(0)))

    for image, (height, width), (box,) in zip(images, extents, boxes, strict=True):
        rows, columns = np.nonzero(image[:height, :width, 0] > 127)
        np.testing.assert_allclose(box, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=0.75)
    distinct_box_count = len(np.unique(boxes, axis=0))
    if random_crop:
        assert distinct_box_count > 10
    else:
        assert distinct_box_count == 2  # Flipped or not.


@pytest.fixture(scope="module")
def self_supervised_views():
    """Random crops of a gray image whose lower half is black padding, before and after color distortion."""
    image = np.zeros((40, 40, 3), np.uint8)
    image[:20] = 200

    def make_view(key):
        crop = random_resized_crop(image, jnp.array([20, 40]), key, (16, 16), 0.08)
        return crop, distort_image(crop, key, 1.0, 0.2)

    return jax.device_get(jax.jit(jax.vmap(make_view))(jax.random.split(jax.random.key(0), 64)))


def test_random_resized_crop_excludes_padding(self_supervised_views):
    crops, _ = self_supervised_views
    assert crops[:, :-3].min() > 199


def test_distort_image_varies_brightness_within_pixel_range(self_supervised_views):
    _, distorted = self_supervised_views
    assert 0 <= distorted.min() < 100
    assert 230 < distorted.max() < 255.01
