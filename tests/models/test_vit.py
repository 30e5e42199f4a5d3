"""ViT and IND-ViT."""

import functools

import chex
import jax
import numpy as np
import pytest

import vcjax
from tests.fixtures.tiny_models import create_tiny_model, get_tiny_model_and_variables, get_tiny_variable_shapes
from tests.helpers import compute_value_and_gradients, make_random_variables, sample_normal
from vcjax.models.variables import get_variable_shapes
from vcjax.ops import dispatch


def test_indvit_shapes_match_paper():
    initialize = functools.partial(vcjax.create_model("indvit").init_with_output, method="features")
    features, _ = jax.eval_shape(initialize, jax.random.key(0), sample_normal(1, 224, 224, 3))
    expected = {
        "block11": (197, 768),
        "block12": (13, 768),
        "cnn": (14, 14, 768),
        "picks": (12,),
        "layer_weights": (11,),
    }
    assert {name: features[name].shape[1:] for name in expected} == expected


@pytest.mark.parametrize(("field", "expected"), [("cnn_branch", {"cnn", "fusion"}), ("sparse_attention", {"sparse"})])
def test_indvit_disabled_field_removes_its_parameters(field, expected):
    all_params = get_tiny_variable_shapes("indvit_tiny")["params"]
    remaining_params = get_variable_shapes(create_tiny_model("indvit_tiny").clone(**{field: False}))["params"]
    assert all_params.keys() - remaining_params.keys() == expected


def test_indvit_both_fields_disabled_matches_vit():
    vit, variables = get_tiny_model_and_variables("vit_tiny_patch16_224")
    indvit = create_tiny_model("indvit_tiny").clone(depth=vit.depth, cnn_branch=False, sparse_attention=False)
    images = sample_normal(4, 64, 112, 3)
    np.testing.assert_array_equal(jax.jit(indvit.apply)(variables, images), jax.jit(vit.apply)(variables, images))


def test_vit_last_block_skips_patch_tokens_without_changing_results():
    model = vcjax.create_model("vit_tiny_patch16_224", num_classes=3, image_size=128, depth=2, width=24)
    variables, images = make_random_variables(model), sample_normal(2, 128, 128, 3)

    def count_flops():
        return jax.jit(model.apply).lower(variables, images).cost_analysis()["flops"]

    actual, actual_flops = compute_value_and_gradients(model.apply, variables, images), count_flops()
    with dispatch.use_reference_ops():
        expected, reference_flops = compute_value_and_gradients(model.apply, variables, images), count_flops()

    chex.assert_trees_all_close(actual, expected, atol=2e-5)
    assert actual_flops < 0.95 * reference_flops
