"""Tests of IND-ViT's patch selection."""

import jax
import numpy as np
import pytest
import scipy.special

from tests.helpers import randomize_variables, sample_normal
from vcjax import layers

TOKENS = sample_normal(2, 10, 6)
CLASS_ATTENTION = scipy.special.softmax(sample_normal(2, 5, 3, 10, seed=1) + 3 * np.eye(10, dtype=np.float32)[0], -1)


@pytest.fixture(scope="module")
def gradients_and_outputs():
    layer = layers.SparseAttention()
    variables = randomize_variables(jax.eval_shape(layer.init, jax.random.key(0), TOKENS, CLASS_ATTENTION))

    def compute_loss(variables):
        outputs = layer.apply(variables, TOKENS, CLASS_ATTENTION)
        return (outputs[0] ** 2).sum(), outputs

    return jax.device_get(jax.jit(jax.grad(compute_loss, has_aux=True))(variables))


def test_sparse_attention_selects_argmax_of_weighted_attention(gradients_and_outputs):
    _, (_, patch_indices, layer_weights) = gradients_and_outputs
    np.testing.assert_allclose(layer_weights.sum(-1), 1, rtol=1e-6)
    scores = np.einsum("bl,blhk->bhk", layer_weights, CLASS_ATTENTION)
    np.testing.assert_array_equal(patch_indices, scores[..., 1:].argmax(-1))


def test_sparse_attention_copies_selected_tokens_exactly(gradients_and_outputs):
    _, (selected, patch_indices, _) = gradients_and_outputs
    for example, indices in enumerate(patch_indices):
        np.testing.assert_array_equal(selected[example], TOKENS[example, [0, *(indices + 1)]])


def test_sparse_attention_all_parameters_receive_gradient(gradients_and_outputs):
    gradients, _ = gradients_and_outputs
    assert all(np.abs(gradient).max() > 1e-6 for gradient in jax.tree.leaves(gradients))
