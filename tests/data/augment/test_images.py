"""The training and evaluation transforms of classification and embedding models."""

import collections
import dataclasses
import functools
import itertools

import dm_pix
import jax
import numpy as np
import pytest
from PIL import Image

from tests.helpers import make_image
from vcjax.config.data import AugmentConfig
from vcjax.data.augment.images import augment_images, evaluation_view
from vcjax.data.decode import resize
from vcjax.preprocessing import Preprocessing

# The normalization is the identity, so that outputs can be compared with uint8 pixels.
UNNORMALIZED = Preprocessing(size=(14, 14), keep_aspect=False, mean=(0, 0, 0), std=(1 / 255,) * 3)
IMAGE = np.asarray(make_image(0, size=(16, 16)))
SOLID_IMAGE = np.full((14, 14, 3), (200, 101, 50), np.uint8)
SAMPLE_COUNT = 600

jitted_evaluation_view = jax.jit(evaluation_view, static_argnums=1)


def augment_copies(image, count, preprocessing, **settings):
    """Return `count` augmentations of `image` with the key 0. `settings` are fields of `AugmentConfig`."""
    augment = functools.partial(augment_images, preprocessing=preprocessing, config=AugmentConfig(**settings))
    return np.asarray(jax.jit(augment)(np.stack([image] * count), jax.random.key(0)))


def augment_solid_image(**settings):
    """Augment `SOLID_IMAGE` without the crop and flip, which cannot change it, and round the pixels."""
    preprocessing = dataclasses.replace(UNNORMALIZED, crop_fraction=1)
    return np.round(augment_copies(SOLID_IMAGE, SAMPLE_COUNT, preprocessing, random_crop=False, flip=0, **settings))


def augment_white_image(**settings):
    """Return the first channel of augmented 20x30 white images, in which white is 1, the mean 0 and black -1."""
    preprocessing = Preprocessing((20, 30), crop_fraction=1, mean=(0.5,) * 3, std=(0.5,) * 3)
    image = np.full((20, 30, 3), 255, np.uint8)
    return augment_copies(image, SAMPLE_COUNT, preprocessing, random_crop=False, flip=0, **settings)[..., 0]


def compute_rectangle_offset(mask):
    """Assert that `mask` is a rectangle, and return twice the (y, x) offset of its center from the image's center."""
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    assert mask.sum() == len(rows) * len(columns)
    height, width = mask.shape
    return rows[0] + rows[-1] - (height - 1), columns[0] + columns[-1] - (width - 1)


@pytest.fixture(scope="module")
def default_views():
    return augment_copies(IMAGE, 300, UNNORMALIZED)


def test_augment_images_default_config_produces_every_crop_and_flip(default_views):
    crops = [IMAGE[top : top + 14, left : left + 14] for top, left in np.ndindex(3, 3)]
    expected = {crop[:, ::step].tobytes() for crop in crops for step in (1, -1)}
    actual = {view.tobytes() for view in np.round(default_views).astype(np.uint8)}
    assert actual == expected


def test_augment_images_key_derivation_matches_stored_runs(default_views):
    @jax.jit
    def crop_and_flip(index):
        crop_key, flip_key = jax.random.split(jax.random.fold_in(jax.random.key(0), index))
        return dm_pix.random_flip_left_right(flip_key, dm_pix.random_crop(crop_key, IMAGE, (14, 14, 3)))

    for index in range(4):
        np.testing.assert_allclose(default_views[index], crop_and_flip(index), atol=1e-3)


def test_augment_images_grayscale_and_posterize_follow_probabilities():
    colors = augment_solid_image(grayscale=0.1, posterize=0.5)[:, 0, 0]
    counts = collections.Counter(map(tuple, colors.tolist()))
    actual = {color: count / SAMPLE_COUNT for color, count in counts.items()}
    expected = {(200, 101, 50): 0.45, (192, 96, 48): 0.45, (125, 125, 125): 0.05, (112, 112, 112): 0.05}
    assert actual == pytest.approx(expected, abs=0.04)


def test_augment_images_brightness_covers_configured_range():
    red = augment_solid_image(brightness=0.2)[:, 0, 0, 0]
    assert (red.min(), red.mean(), red.max()) == pytest.approx((160, 200, 240), abs=2)


def test_augment_images_rotation_covers_configured_range():
    black_fractions = (augment_solid_image(rotation=15) == 0).mean((1, 2, 3))
    expected_max = (np.asarray(Image.fromarray(SOLID_IMAGE).rotate(15)) == 0).mean()
    assert (black_fractions.min(), black_fractions.max()) == pytest.approx((0, expected_max))


def test_augment_images_pad_produces_every_shift_with_black_border():
    views = augment_white_image(pad=0.1)
    assert np.unique(views.round(5)).tolist() == [-1, 1]
    actual = {compute_rectangle_offset(view > 0) for view in views}
    assert actual == set(itertools.product(range(-2, 3), range(-3, 4)))


def test_augment_images_erase_fills_random_rectangle_with_mean():
    masks = np.abs(augment_white_image(erase=0.5)) < 1e-6
    masks = masks[masks.any((1, 2))]
    assert 250 < len(masks) < 350
    assert len(set(map(compute_rectangle_offset, masks))) > 100
    area_fractions = masks.mean((1, 2))
    assert 0.01 < area_fractions.min() < 0.04
    assert 0.35 < area_fractions.max() < 0.45


def test_augment_images_all_disabled_returns_normalized_center_crop():
    preprocessing = Preprocessing(size=(14, 14))
    actual = augment_copies(IMAGE, 1, preprocessing, random_crop=False, flip=0)[0]
    expected = (IMAGE[1:15, 1:15] / 255 - preprocessing.mean) / preprocessing.std
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_evaluation_view_returns_normalized_center_crop():
    preprocessing = Preprocessing(size=(14, 14))
    actual = jitted_evaluation_view(IMAGE[None], preprocessing)[0]
    expected = (IMAGE[1:15, 1:15] / 255 - preprocessing.mean) / preprocessing.std
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_evaluation_view_small_image_is_upsampled_like_pillow():
    # Mid-range values avoid Pillow's clipping between its horizontal and vertical passes.
    image = make_image(0, size=(8, 8)).point(lambda value: 60 + value // 2)
    actual = jitted_evaluation_view(np.asarray(image)[None], UNNORMALIZED)[0]
    np.testing.assert_allclose(actual, resize(image, UNNORMALIZED)[1:15, 1:15], atol=1.2)
