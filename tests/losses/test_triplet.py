"""Tests of the batch-hard triplet loss against its definition."""

import jax
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.helpers import compute_relative_error, sample_normal
from vcjax import losses, ops

compute_loss_and_gradient = jax.jit(jax.value_and_grad(losses.triplet_loss))


@given(st.integers(0, 10**6), st.lists(st.integers(0, 4), min_size=8, max_size=8))
def test_triplet_loss_uses_hardest_pair_of_every_anchor(seed, labels):
    embeddings = sample_normal(8, 5, seed=seed)
    normalized = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    anchor_losses = []
    for anchor, anchor_label in enumerate(labels):
        distances = np.square(normalized - normalized[anchor]).sum(1)
        positives = [distances[i] for i, label in enumerate(labels) if label == anchor_label and i != anchor]
        negatives = [distances[i] for i, label in enumerate(labels) if label != anchor_label]
        if positives and negatives:
            anchor_losses.append(max(max(positives) - min(negatives) + 0.3, 0))
    assume(anchor_losses)
    actual, _ = compute_loss_and_gradient(embeddings, np.array(labels))
    assert float(actual) == pytest.approx(np.mean(anchor_losses), abs=1e-5)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(np.arange(8) // 2, 0.3), (np.arange(8), 0), (np.zeros(8, int), 0)],
    ids=["pairs", "no_positives", "no_negatives"],
)
@pytest.mark.parametrize("fill_value", [0, 3])
def test_triplet_loss_identical_embeddings_have_finite_gradient(labels, expected, fill_value):
    actual, gradient = compute_loss_and_gradient(np.full((8, 5), fill_value, np.float32), labels)
    assert float(actual) == pytest.approx(expected, abs=1e-6)
    assert np.isfinite(gradient).all()


def test_triplet_loss_sharded_batch_matches_whole_batch():
    x, labels, kernel = sample_normal(8, 5), np.arange(8) // 2, sample_normal(5, 5, seed=1)

    def differentiate(x, labels):
        return ops.all_reduce_mean(jax.value_and_grad(lambda kernel: losses.triplet_loss(x @ kernel, labels))(kernel))

    sharded = jax.jit(jax.vmap(differentiate, axis_name=ops.BATCH_AXIS))(x.reshape(4, 2, 5), labels.reshape(4, 2))
    for actual, expected in zip(jax.device_get(sharded), jax.jit(differentiate)(x, labels), strict=True):
        assert compute_relative_error(actual[0], expected) < 1e-5
