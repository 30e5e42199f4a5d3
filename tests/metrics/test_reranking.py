"""Tests of k-reciprocal re-ranking against a dense, naive implementation."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import sample_normal
from vcjax.metrics.reranking import Reranker


def compute_naive_distances(embeddings, k1, k2, original_weight):
    squared_distances = np.square(embeddings[:, None] - embeddings).sum(-1)
    distances = squared_distances / squared_distances.max(1, keepdims=True)
    neighbors = distances.argsort(1).tolist()

    def get_reciprocal_set(i, k):
        return {j for j in neighbors[i][: k + 1] if i in neighbors[j][: k + 1]}

    features = np.zeros_like(distances)
    for i in range(len(embeddings)):
        reciprocal_set = get_reciprocal_set(i, k1)
        candidates = [get_reciprocal_set(j, round(k1 / 2)) for j in reciprocal_set]
        accepted = [candidate for candidate in candidates if 3 * len(candidate & reciprocal_set) > 2 * len(candidate)]
        members = list(reciprocal_set.union(*accepted))
        weights = np.exp(-distances[i, members])
        features[i, members] = weights / weights.sum()
    features = np.array([features[row[:k2]].mean(0) for row in neighbors])
    jaccard = 1 - np.minimum(features[:, None], features).sum(-1) / np.maximum(features[:, None], features).sum(-1)
    return (1 - original_weight) * jaccard + original_weight * distances


@given(st.integers(0, 10**6), st.integers(3, 60), st.sampled_from([(20, 6, 0.3), (5, 1, 0.0), (3, 7, 0.5)]))
def test_reranker_matches_naive_reference(seed, image_count, hyperparameters):
    embeddings = sample_normal(image_count, 4, seed=seed).astype(float)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    queries, gallery = np.arange(0, image_count, 3), np.arange(1, image_count)
    actual = 1 - np.array(list(Reranker(embeddings, *hyperparameters).iter_similarities(queries, gallery)))
    expected = compute_naive_distances(embeddings, *hyperparameters)[np.ix_(queries, gallery)]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_reranker_identical_embeddings_give_finite_similarities():
    reranker = Reranker(np.full((30, 4), 0.5, np.float32))
    assert np.isfinite(list(reranker.iter_similarities(np.arange(3), np.arange(30)))).all()
