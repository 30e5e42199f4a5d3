"""Tests of the retrieval metrics against a naive implementation and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from tests.helpers import sample_normal
from vcjax.metrics import retrieval
from vcjax.metrics.retrieval import get_top_k_indices, retrieval_scores, similarities


def compute_naive_query_metrics(similarity, query_ids, gallery_ids, cameras):
    """Return `[AP, INP, *CMC]` for every query that has a match."""
    query_metrics = []
    for query, row in enumerate(similarity):
        entries = []
        for index, score in enumerate(row):
            is_match = gallery_ids[index] == query_ids[query]
            if not (cameras and is_match and cameras[1][index] == cameras[0][query]):
                entries.append((-score, is_match))
        hits = [is_match for _, is_match in sorted(entries)]
        ranks = [rank for rank, is_match in enumerate(hits, 1) if is_match]
        if ranks:
            average_precision = np.mean([sum(hits[:rank]) / rank for rank in ranks])
            cmc = [any(hits[:rank]) for rank in range(1, 51)]
            query_metrics.append([average_precision, len(ranks) / ranks[-1], *cmc])
    return query_metrics


@settings(max_examples=200)
@given(
    seed=st.integers(0, 10**6),
    query_count=st.integers(1, 12),
    gallery_count=st.integers(1, 70),
    distinct_score_count=st.sampled_from([1, 2, 5, 10**6]),
    has_cameras=st.booleans(),
)
def test_retrieval_scores_any_gallery_order_match_naive_reference(
    seed, query_count, gallery_count, distinct_score_count, has_cameras
):
    rng = np.random.default_rng(seed)
    similarity = rng.integers(0, distinct_score_count, (query_count, gallery_count)).astype(np.float32)
    similarity.flags.writeable = False
    query_ids, gallery_ids = rng.integers(0, 8, query_count), rng.integers(0, 7, gallery_count)
    cameras = (rng.integers(0, 2, query_count), rng.integers(0, 2, gallery_count)) if has_cameras else None
    query_metrics = compute_naive_query_metrics(similarity, query_ids, gallery_ids, cameras)
    if not query_metrics:
        with pytest.raises(ValueError, match="No query has a match"):
            retrieval_scores(similarity, query_ids, gallery_ids, cameras)
        return

    actual = retrieval_scores(similarity, query_ids, gallery_ids, cameras)
    expected = np.mean(query_metrics, 0)
    assert actual["count"] == len(query_metrics)
    assert actual["unmatched"] == query_count - len(query_metrics)
    assert actual["gallery"] == gallery_count
    assert [actual["mAP"], actual["mINP"], *actual["cmc"]] == pytest.approx(expected)
    assert [actual["rank1"], actual["rank5"], actual["rank10"]] == pytest.approx(expected[[2, 6, 11]])

    order = rng.permutation(gallery_count)
    permuted_cameras = (cameras[0], cameras[1][order]) if has_cameras else None
    assert retrieval_scores(similarity[:, order], query_ids, gallery_ids[order], permuted_cameras) == actual


def test_retrieval_scores_multiple_blocks_map_matches_sklearn(monkeypatch):
    monkeypatch.setattr(retrieval, "_MAX_BLOCK_ELEMENTS", 3 * 40)
    queries, gallery = sample_normal(10, 6), sample_normal(40, 6, seed=1)
    query_ids, gallery_ids = np.resize(list("abcde"), 10), np.resize(list("abcde"), 40)
    average_precisions = [
        average_precision_score(gallery_ids == query_id, gallery @ query)
        for query, query_id in zip(queries, query_ids, strict=True)
    ]
    actual = retrieval_scores(similarities(queries, gallery), query_ids, gallery_ids)["mAP"]
    assert actual == pytest.approx(np.mean(average_precisions))


@given(st.lists(st.integers(0, 5), max_size=30), st.integers(1, 40))
def test_get_top_k_indices_with_ties_matches_stable_sort(values, count):
    expected = sorted(range(len(values)), key=lambda index: -values[index])[:count]
    assert get_top_k_indices(np.array(values, float), count).tolist() == expected
