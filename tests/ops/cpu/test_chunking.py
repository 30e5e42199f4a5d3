"""Tests that chunked inference matches inference on the whole batch."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vcjax
from tests.helpers import randomize_variables, sample_normal
from tests.ops.references import assert_all_close
from vcjax import ops
from vcjax.ops import dispatch
from vcjax.ops.cpu import chunking

IMAGES = sample_normal(8, 32, 32, 3)


class Wrapper(nn.Module):
    inner: nn.Module

    def __call__(self, images):
        return self.inner(images)


@pytest.fixture(scope="module", params=["dsicbamnet", pytest.param("nested_efficientnet", marks=pytest.mark.slow)])
def model_and_variables(request):
    if request.param == "dsicbamnet":
        model = vcjax.create_model("dsicbamnet", num_classes=3, widths=(4, 16))
    else:
        model = Wrapper(vcjax.create_model("simam_efficientnet_b4", num_classes=3, width=0.1, depth=0.1))
    return model, randomize_variables(jax.eval_shape(model.init, jax.random.key(0), IMAGES))


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunking, "_MAX_CHUNK_PIXELS", 2 * 32 * 32)


def traces_to_loop(model, variables, **options):
    return "scan[" in str(jax.make_jaxpr(lambda images: model.apply(variables, images, **options))(IMAGES))


@given(st.integers(1, 70), st.sampled_from([(224, 224), (100, 130), (600, 800), (8, 8)]))
def test_map_in_chunks_any_shape_respects_pixel_limit(batch_size, size):
    chunk_sizes = []

    def record_chunk_size(images):
        chunk_sizes.append(len(images))
        return images[:, 0, 0]

    images = jax.ShapeDtypeStruct((batch_size, *size, 1), np.float32)
    output = jax.eval_shape(lambda images: ops.map_in_chunks(record_chunk_size, images), images)
    assert output.shape == (batch_size, 1)
    assert chunk_sizes[0] in (1, batch_size) or chunk_sizes[0] * size[0] * size[1] <= chunking._MAX_CHUNK_PIXELS


@pytest.mark.parametrize(
    ("batch_size", "size"), [(3, (224, 224)), (10, (224, 224)), (30, (100, 130)), (31, (100, 130)), (5, (600, 800))]
)
def test_map_in_chunks_preserves_order(batch_size, size):
    @jax.jit
    def increment_in_chunks(values):
        images = jnp.broadcast_to(values[:, None, None, None], (batch_size, *size, 1))
        return ops.map_in_chunks(lambda chunk: chunk[:, 0, 0, 0] + 1, images)

    np.testing.assert_array_equal(increment_in_chunks(np.arange(batch_size)), np.arange(batch_size) + 1)


@pytest.mark.usefixtures("small_chunks")
def test_classifier_capturing_intermediates_is_not_chunked(model_and_variables):
    assert not traces_to_loop(*model_and_variables, capture_intermediates=True)


@pytest.mark.usefixtures("small_chunks")
def test_classifier_with_reference_ops_is_not_chunked(model_and_variables):
    with dispatch.use_reference_ops():
        assert not traces_to_loop(*model_and_variables)


@pytest.mark.usefixtures("small_chunks")
def test_classifier_chunked_logits_and_gradients_match_whole_batch(model_and_variables, monkeypatch):
    model, variables = model_and_variables

    def compute_gradient_and_logits():
        def compute_loss(images):
            logits = model.apply(variables, images)
            return (logits[:, 0] * np.arange(len(images))).sum(), logits

        return jax.jit(jax.grad(compute_loss, has_aux=True))(IMAGES)

    assert traces_to_loop(model, variables)
    actual = compute_gradient_and_logits()
    monkeypatch.undo()
    assert_all_close(actual, compute_gradient_and_logits(), 1e-4)
