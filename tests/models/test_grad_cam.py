"""Tests for `saliency.grad_cam`."""

import jax
import numpy as np
import pytest

import vcjax
from tests.helpers import compute_relative_error, make_random_variables, sample_normal
from vcjax.models.saliency import grad_cam

IMAGES = sample_normal(3, 32, 48, 3)
LABELS = np.array([0, 3, 1])


@pytest.fixture(scope="module")
def model():
    return vcjax.create_model("cnn", num_classes=4, widths=(8, 8))


@pytest.fixture(scope="module")
def variables(model):
    return make_random_variables(model)


def compute_class_activation_maps(feature_maps, head_kernel, labels):
    maps = np.einsum("nhwc,cn->nhw", feature_maps, head_kernel[:, labels]).clip(0)
    return maps / np.maximum(maps.max((1, 2), keepdims=True), 1e-30)


def test_grad_cam_before_global_average_pool_equals_class_activation_map(model, variables):
    @jax.jit
    def compute_outputs(variables, images):
        features = model.apply(variables, images, method="features")
        return features, grad_cam(model, variables, images, LABELS), grad_cam(model, variables, images)

    features, given_label_maps, default_label_maps = jax.device_get(compute_outputs(variables, IMAGES))
    for actual, labels in ((given_label_maps, LABELS), (default_label_maps, features["logits"].argmax(-1))):
        expected = compute_class_activation_maps(features["stage2"], variables["params"]["head"]["kernel"], labels)
        assert expected.max() == 1
        assert compute_relative_error(actual, expected) < 1e-4


def test_grad_cam_earlier_layer_has_its_resolution(model, variables):
    assert jax.eval_shape(lambda: grad_cam(model, variables, IMAGES, layer="stage1")).shape == (3, 16, 24)


def test_grad_cam_layer_that_is_not_a_feature_map_raises(model, variables):
    with pytest.raises(vcjax.VcjaxError, match="layer='logits' is not a feature map"):
        jax.eval_shape(lambda: grad_cam(model, variables, IMAGES, layer="logits"))
