"""Tests for the color distortion of self-supervised views."""

import colorsys

import jax
import numpy as np
import pytest

from vcjax.data.augment.multi_view import rotate_hue


@pytest.mark.parametrize("delta", [-0.1, 0.0, 0.07])
def test_rotate_hue_random_and_tied_channels_matches_colorsys(delta):
    rng = np.random.default_rng(0)
    image = np.stack([rng.random((64, 3)), rng.integers(0, 3, (64, 3)) / 2]).astype(np.float32)

    actual = jax.jit(rotate_hue)(image, delta)

    hsv_pixels = [colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3).tolist()]
    expected = [colorsys.hsv_to_rgb((hue + delta) % 1, saturation, value) for hue, saturation, value in hsv_pixels]
    np.testing.assert_allclose(actual.reshape(-1, 3), expected, atol=1e-5)
