"""Image augmentations against torchvision."""

import functools

import jax
import numpy as np
import pytest
import scipy.stats
import torch
from torchvision.transforms import RandomErasing, functional

from tests.helpers import make_image
from vcjax.config.data import AugmentConfig
from vcjax.data.augment.images import augment_images, rotate, sample_erasing_mask
from vcjax.preprocessing import Preprocessing

pytestmark = pytest.mark.parity
IMAGE = make_image(0, size=(61, 44))


@pytest.mark.parametrize("degrees", [-15.0, 0.0, 7.3, 100.0])
def test_rotate_matches_torchvision(degrees):
    actual = np.asarray(jax.jit(rotate)(np.asarray(IMAGE), degrees))
    expected = np.asarray(functional.rotate(IMAGE, degrees))
    # A source coordinate halfway between two pixels may round either way.
    assert (actual != expected).mean() < 3e-3


@pytest.mark.parametrize(
    ("option", "torch_transform", "tolerance"),
    [
        ("grayscale", functools.partial(functional.rgb_to_grayscale, num_output_channels=3), 1),
        ("posterize", functools.partial(functional.posterize, bits=4), 0),
    ],
    ids=["grayscale", "posterize"],
)
def test_color_augmentation_matches_torchvision(option, torch_transform, tolerance):
    identity = Preprocessing((44, 61), crop_fraction=1, mean=(0, 0, 0), std=(1 / 255,) * 3)
    config = AugmentConfig(flip=0, **{option: 1})

    augment = jax.jit(lambda images, key: augment_images(images, key, identity, config))
    (actual,) = np.asarray(augment(np.asarray(IMAGE)[None], jax.random.key(0)))

    np.testing.assert_allclose(actual, torch_transform(IMAGE), atol=tolerance + 1e-3)


def summarize_masks(masks):
    return {"area": masks.sum((1, 2)), "width": masks.any(1).sum(1), "top": masks.any(2).argmax(1)}


def test_erasing_mask_distribution_matches_torchvision():
    sample_count, image_size = 3000, (24, 40)
    keys = jax.random.split(jax.random.key(0), sample_count)
    masks = jax.jit(jax.vmap(lambda key: sample_erasing_mask(key, image_size)))(keys)
    torch.manual_seed(0)
    erase = RandomErasing(1, scale=(0.02, 0.4))
    torch_masks = np.stack([erase(torch.ones(1, *image_size))[0] == 0 for _ in range(sample_count)])

    actual, expected = summarize_masks(np.asarray(masks)), summarize_masks(torch_masks)

    for statistic in expected:
        assert scipy.stats.ks_2samp(actual[statistic], expected[statistic]).pvalue > 0.01, statistic
