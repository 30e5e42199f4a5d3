"""Mixup and CutMix, on images whose pixels all equal their index in the batch."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

from vcjax import ops
from vcjax.data.augment.mixup import apply_mixup_cutmix

IMAGES = np.broadcast_to(np.arange(400, dtype=np.float32)[:, None, None, None], (400, 12, 16, 3))


def mix_images(images):
    return apply_mixup_cutmix(images, jax.random.key(0), 0.25, 0.5)


@pytest.fixture(scope="module")
def mixed():
    images, label_weights = map(np.asarray, jax.jit(mix_images)(IMAGES))
    pixel_weights = (images - IMAGES) / (np.roll(IMAGES, -1, 0) - IMAGES)  # of the next image in the batch
    return SimpleNamespace(images=images, label_weights=label_weights, pixel_weights=pixel_weights.reshape(400, -1))


def test_mixup_cutmix_label_weight_equals_mean_pixel_weight(mixed):
    np.testing.assert_allclose(mixed.pixel_weights.mean(1), mixed.label_weights, atol=1e-4)


def test_mixup_cutmix_frequencies_match_probabilities(mixed):
    is_cutmix = np.ptp(mixed.pixel_weights, axis=1) == 1
    is_mixup = ~is_cutmix & (mixed.pixel_weights[:, 0] != 0)
    actual = [is_mixup.mean(), is_cutmix.mean(), (~is_mixup & ~is_cutmix).mean()]
    assert actual == pytest.approx([0.25, 0.5, 0.25], abs=0.07)


def test_mixup_cutmix_sharded_batch_matches_one_device(mixed):
    actual, _ = jax.jit(jax.vmap(mix_images, axis_name=ops.BATCH_AXIS))(IMAGES.reshape(4, 100, 12, 16, 3))
    np.testing.assert_allclose(np.reshape(actual, IMAGES.shape), mixed.images, rtol=1e-6)
