"""Tests of the contrastive loss against its definition."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import sample_normal
from vcjax import losses

contrastive_loss = jax.jit(losses.contrastive_loss)


@settings(max_examples=10)
@given(st.lists(st.integers(0, 2), min_size=6, max_size=6), st.floats(0, 0.9), st.integers(0, 99))
def test_contrastive_loss_matches_equation_17(labels, threshold, seed):
    embeddings = sample_normal(6, 3, seed=seed)
    norms = np.linalg.norm(embeddings, axis=1)
    pair_losses = []
    for i, j in np.ndindex(6, 6):
        cosine = embeddings[i] @ embeddings[j] / norms[i] / norms[j]
        pair_losses.append(1 - cosine if labels[i] == labels[j] else max(cosine - threshold, 0))
    actual = float(contrastive_loss(embeddings, np.array(labels), threshold))
    assert actual == pytest.approx(np.mean(pair_losses), abs=1e-6)


def test_contrastive_loss_zero_embeddings_have_finite_gradient():
    embeddings = np.array([[0, 0], [0, 0], [1, 2], [1, 2]], np.float32)
    assert np.isfinite(jax.jit(jax.grad(losses.contrastive_loss))(embeddings, np.array([0, 1, 0, 0]))).all()
