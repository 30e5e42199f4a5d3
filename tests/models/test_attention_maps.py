"""Tests for `attention_maps`."""

import functools

import jax
import numpy as np
import pytest

import vcjax
from tests.fixtures.tiny_models import get_tiny_model_and_variables
from tests.helpers import make_random_variables, sample_normal
from vcjax.models.attention_maps import attention_maps


def test_attention_maps_single_head_indvit_picks_the_most_attended_patch():
    model = vcjax.create_model("indvit_tiny", width=8, heads=1, depth=3, cnn_branch=False, image_size=(48, 80))
    images = 3 * sample_normal(4, 48, 80, 3)
    maps = jax.device_get(jax.jit(functools.partial(attention_maps, model))(make_random_variables(model), images))
    assert maps["attention"].shape == (4, 3, 5)
    np.testing.assert_array_equal(maps["attention"].reshape(4, -1).argmax(1), maps["picks"][:, 0])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("simam_efficientnet_b4", {"attention": 3}),
        ("dsicbamnet", {"attention": 3}),
        ("reid_multiscale", {"attention": 3}),
        ("efficientnet_b0", {}),
        ("resnet18", {}),
    ],
)
def test_attention_maps_cnn_has_a_map_only_with_attention_blocks(name, expected):
    model, variables = get_tiny_model_and_variables(name)
    maps = jax.eval_shape(functools.partial(attention_maps, model), variables, sample_normal(2, 64, 112, 3))
    assert {key: value.ndim for key, value in maps.items()} == expected
