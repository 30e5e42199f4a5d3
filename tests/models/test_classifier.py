"""Properties of every registered classifier, tested on a tiny model of each architecture."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util

import vcjax
from tests.fixtures.tiny_models import deduplicate_model_names, get_tiny_model_and_variables, get_tiny_variable_shapes
from tests.helpers import compute_relative_error, sample_normal
from vcjax import losses, models
from vcjax.models.saliency import grad_cam
from vcjax.ops import dispatch

CLASSIFIER_NAMES = deduplicate_model_names(
    name for name in vcjax.list_models() if isinstance(vcjax.create_model(name), models.Classifier)
)
# A model with backbones only adds a neck to another classifier, so it is traced and not compiled.
COMPILED_NAMES = [name for name in CLASSIFIER_NAMES if not vcjax.create_model(name).backbones]
# Running a model without `jit` compiles each of its ops separately, so `.ci/full` does that for the baselines.
PAPER_MODEL_NAMES = ("indvit_tiny", "simam_efficientnet_b4", "dsicbamnet", "reid_multiscale")

IMAGES = sample_normal(4, 64, 112, 3)
LABELS = np.array([0, 1, 2, 1])
# Larger than the models' input size, and large enough for two rows at a stride of 64.
LARGE_IMAGES = sample_normal(2, 72, 136, 3)
RNGS = {"dropout": jax.random.key(1)}


@functools.cache
def compile_inference(name):
    """Return a jitted function from images to logits and Grad-CAM heatmaps, which raises if it is traced twice."""
    model, variables = get_tiny_model_and_variables(name)

    def predict_and_explain(variables, images):
        return model.apply(variables, images), grad_cam(model, variables, images)

    chex.clear_trace_counter()
    return functools.partial(jax.jit(chex.assert_max_traces(predict_and_explain, n=1)), variables)


@pytest.mark.parametrize("name", CLASSIFIER_NAMES)
def test_variables_are_float32(name):
    assert {leaf.dtype for leaf in jax.tree.leaves(get_tiny_variable_shapes(name))} == {np.dtype("float32")}


@pytest.mark.parametrize("name", CLASSIFIER_NAMES)
def test_features_bfloat16_at_other_size_have_expected_shapes_and_dtypes(name):
    model, variables = get_tiny_model_and_variables(name)
    images = jax.ShapeDtypeStruct((2, 150, 99, 3), jnp.bfloat16)
    apply = functools.partial(model.apply, train=True, rngs=RNGS, mutable=["batch_stats"], method="features")

    features, updates = jax.eval_shape(apply, variables, images)

    chex.assert_shape(features["logits"], (2, 5))
    chex.assert_type([features["logits"], features["embedding"]], jnp.float32)
    assert {features[map_name].dtype for map_name in model.map_names(features)} == {np.dtype(jnp.bfloat16)}
    chex.assert_trees_all_equal_shapes_and_dtypes(updates.get("batch_stats"), variables.get("batch_stats"))


@pytest.mark.parametrize("name", CLASSIFIER_NAMES)
def test_gradient_bfloat16_accumulates_in_float32(name):
    """A GPU rounds a bfloat16 sum after each term, so a gradient must not contain a long one."""
    model, variables = get_tiny_model_and_variables(name)
    images = jax.ShapeDtypeStruct((2, 64, 112, 3), jnp.bfloat16)

    def sum_logits(params, variables, images):
        logits, _ = model.apply(variables | {"params": params}, images, train=True, rngs=RNGS, mutable=["batch_stats"])
        return logits.sum()

    with dispatch.use_reference_ops():
        jaxpr = jax.make_jaxpr(jax.grad(sum_logits))(variables["params"], variables, images)

    sums = [(eqn.invars[0].aval, eqn.outvars[0].aval) for eqn in jaxpr.eqns if eqn.primitive.name == "reduce_sum"]
    assert sums
    assert [terms for terms, result in sums if result.dtype == jnp.bfloat16 and terms.size > 4 * result.size] == []


@pytest.mark.parametrize("name", COMPILED_NAMES)
def test_apply_reversed_batch_reverses_logits_without_retracing(name):
    expected, _ = compile_inference(name)(LARGE_IMAGES)
    actual, _ = compile_inference(name)(LARGE_IMAGES[::-1])
    assert compute_relative_error(np.asarray(actual)[::-1], expected) < 1e-5


@pytest.mark.parametrize("name", COMPILED_NAMES)
def test_apply_bfloat16_is_close_to_float32(name):
    model, variables = get_tiny_model_and_variables(name)
    expected, _ = compile_inference(name)(LARGE_IMAGES)
    actual = jax.jit(model.apply)(variables, LARGE_IMAGES.astype(jnp.bfloat16))
    assert 0 < compute_relative_error(actual, expected) < 0.15


@pytest.mark.parametrize("name", COMPILED_NAMES)
def test_grad_cam_default_layer_returns_normalized_heatmaps(name):
    heatmaps = np.asarray(compile_inference(name)(LARGE_IMAGES)[1])
    _, rows, columns = heatmaps.shape
    assert 1 < rows < columns
    assert heatmaps.min() >= 0
    assert heatmaps.max() == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in PAPER_MODEL_NAMES else pytest.mark.full_size) for name in COMPILED_NAMES],
)
def test_apply_without_jit_matches_jit(name):
    model, variables = get_tiny_model_and_variables(name)
    actual = model.apply(variables, IMAGES, train=False)
    expected = jax.jit(model.apply)(variables, IMAGES)
    assert compute_relative_error(actual, expected) < 1e-4


@pytest.mark.parametrize("name", COMPILED_NAMES)
def test_gradient_every_parameter_is_finite_and_nonzero(name):
    model, variables = get_tiny_model_and_variables(name)

    def compute_loss(params, variables, images):
        logits, _ = model.apply(variables | {"params": params}, images, train=True, rngs=RNGS, mutable=["batch_stats"])
        return losses.cross_entropy(logits, LABELS)

    gradients = jax.device_get(jax.jit(jax.grad(compute_loss))(variables["params"], variables, IMAGES))

    gradients = traverse_util.flatten_dict(gradients)
    assert [path for path, gradient in gradients.items() if not np.isfinite(gradient).all()] == []
    assert [path for path, gradient in gradients.items() if not gradient.any()] == []


@pytest.mark.parametrize(
    "images",
    [np.zeros((1, 32, 48, 3), np.uint8), sample_normal(1, 3, 32, 48), sample_normal(32, 48, 3)],
    ids=["uint8", "channels_first", "unbatched"],
)
def test_apply_invalid_images_raises(images):
    model, variables = get_tiny_model_and_variables("resnet18")
    with pytest.raises(ValueError, match="normalized float images"):
        model.apply(variables, images)
