"""The re-identification networks."""

import functools

import chex
import jax
import pytest

import vcjax
from tests.fixtures.tiny_models import create_tiny_model
from tests.helpers import compute_relative_error, make_random_variables, sample_normal
from vcjax.models import BackboneReID
from vcjax.models.variables import get_variable_shapes

NAMES_BY_BACKBONE_CLASS = {
    type(model.backbone): name
    for name in vcjax.list_models()
    if isinstance(model := vcjax.create_model(name), BackboneReID)
}


def trace_features_and_params(model, image_size):
    initialize = functools.partial(model.init_with_output, method="features")
    features, variables = jax.eval_shape(initialize, jax.random.key(0), sample_normal(1, *image_size, 3))
    return features, variables["params"]


@pytest.fixture(scope="module")
def multiscale_shapes():
    return trace_features_and_params(vcjax.create_model("reid_multiscale", depths=(1, 1, 1, 1)), (256, 256))


@pytest.fixture(scope="module")
def baseline_params():
    return get_variable_shapes(vcjax.create_model("reid_baseline", depths=(1, 1, 1, 1)))["params"]


@pytest.mark.parametrize("name", NAMES_BY_BACKBONE_CLASS.values())
def test_backbone_reid_any_backbone_supports_attention_and_fusion(name):
    model = create_tiny_model(name).clone(attention="multiscale", fusion=True)
    features, params = trace_features_and_params(model, (150, 99))
    assert params.keys() == {"backbone", "attention_block", "pyramid", "fusion", "neck", "head"}
    chex.assert_shape(features["fused"], (*features["last"].shape[:3], features["embedding"].shape[1]))


def test_backbone_reid_with_resnet_matches_baseline():
    fields = {"depths": (1, 1), "width": 8}
    model = vcjax.create_model("reid_resnet50", backbone=fields)
    baseline = vcjax.create_model("reid_baseline", **fields)
    variables = make_random_variables(model)
    baseline_variables = {collection: tree["backbone"] | tree for collection, tree in variables.items()}
    images = sample_normal(4, 64, 112, 3)

    actual = jax.jit(model.apply)(variables, images)
    expected = jax.jit(baseline.apply)(baseline_variables, images)

    assert compute_relative_error(actual, expected) < 1e-6


def test_reid_multiscale_shapes_match_paper(multiscale_shapes):
    features, params = multiscale_shapes
    expected = {
        "stage1": (64, 64, 256),
        "stage2": (32, 32, 512),
        "stage3": (16, 16, 1024),
        "stage4": (16, 16, 2048),
        "pyramid": (16, 16, 512),
        "fused": (16, 16, 2048),
        "embedding": (2048,),
    }
    assert {name: features[name].shape[1:] for name in expected} == expected
    assert [params["fusion"][f"deformable{index}"]["kernel"].shape[0] for index in (1, 2, 3)] == [1, 3, 5]


def test_reid_multiscale_without_attention_and_fusion_is_baseline(multiscale_shapes, baseline_params):
    _, params = multiscale_shapes
    model = vcjax.create_model("reid_multiscale", depths=(1, 1, 1, 1), attention=None, fusion=False)
    assert params.keys() - baseline_params.keys() == {"attention4", "pyramid", "fusion"}
    assert get_variable_shapes(model)["params"] == baseline_params


def test_reid_baseline_neck_and_head_have_no_bias(baseline_params):
    assert baseline_params["neck"].keys() == {"scale"}
    assert baseline_params["head"].keys() == {"kernel"}
