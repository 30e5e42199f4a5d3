"""Re-identification metrics, averaged over query/gallery splits."""

from collections.abc import Callable, Iterable

import numpy as np

from vcjax.data.dataset import DecodedDataset
from vcjax.formatting import format_table
from vcjax.metrics.retrieval import retrieval_scores, similarities
from vcjax.tasks.base import Scores, get_scalar_metric_names
from vcjax.tasks.reid.data import QueryGallerySplit, build_query_gallery_splits

_SimilarityFn = Callable[[np.ndarray, np.ndarray], Iterable[np.ndarray]]
"""Maps query indices and gallery indices to one row of similarities for each query."""


def compute_reid_metrics(embeddings: np.ndarray, examples: DecodedDataset, rerank: bool) -> Scores:
    """Compute mAP and the CMC curve.

    Args:
        embeddings: `[len(examples), width]`, L2-normalized.
        examples: The evaluated split.
        rerank: Whether to add the `reranked` metrics of k-reciprocal re-ranking.

    Returns:
        The metrics of the first test list. If the lists are named, as VehicleID's are, `test_lists` has all of them.
    """
    labels = np.array([record.label for record in examples.records])
    test_lists = build_query_gallery_splits(examples.records, examples.digests)
    scores = {name: _score_test_list(embeddings, labels, splits, rerank) for name, splits in test_lists.items()}
    first_name = next(iter(scores))
    return scores[first_name] | ({"test_lists": scores} if first_name else {})


def get_retrieval_columns(scores: Scores) -> dict[str, Scores]:
    """Return each test list's metrics by name, followed by its re-ranked ones. A single list's name is empty."""
    columns = {}
    for name, list_scores in scores.get("test_lists", {"": scores}).items():
        columns[name] = list_scores
        if "reranked" in list_scores:
            columns[f"{name} re-ranked".strip()] = list_scores["reranked"]
    return columns


def format_reid_metrics(scores: Scores) -> list[str]:
    """Return a heading and a table of `scores`, with the columns of `get_retrieval_columns`."""
    columns = get_retrieval_columns(scores)
    heading = f"{scores['count']:,} queries in a gallery of {scores['gallery']:,} images"
    rows = [["", *columns]] if any(columns) else []
    if "test_lists" in scores:
        heading = "each test list's mean over random galleries with one image for each identity"
        rows.append(["queries", *(f"{column['count']:,}" for column in columns.values())])
    for name in get_scalar_metric_names(scores):
        rows.append([name, *(f"{column[name]:.2%}" for column in columns.values())])
    lines = [f"{scores['split']}: {heading}", *format_table(rows)]
    if scores["unmatched"]:
        lines.append(f"  queries left out, with no valid match in the gallery: {scores['unmatched']:,}")
    return lines


def _score_test_list(
    embeddings: np.ndarray, labels: np.ndarray, splits: list[QueryGallerySplit], rerank: bool
) -> Scores:
    def compute_cosines(queries: np.ndarray, gallery: np.ndarray) -> Iterable[np.ndarray]:
        return similarities(embeddings[queries], embeddings[gallery])

    scores = _average_over_splits(compute_cosines, labels, splits)
    if rerank:
        from vcjax.metrics.reranking import Reranker  # slow to import

        indices = np.union1d(splits[0].queries, splits[0].gallery)
        reranker = Reranker(embeddings[indices])

        def compute_reranked(queries: np.ndarray, gallery: np.ndarray) -> Iterable[np.ndarray]:
            return reranker.iter_similarities(indices.searchsorted(queries), indices.searchsorted(gallery))

        scores["reranked"] = _average_over_splits(compute_reranked, labels, splits)
    return scores


def _average_over_splits(similarity_fn: _SimilarityFn, labels: np.ndarray, splits: list[QueryGallerySplit]) -> Scores:
    """Average the metrics over `splits`. Integer counts are equal in all splits, and are kept as they are."""
    split_scores = [
        retrieval_scores(
            similarity_fn(queries, gallery),
            labels[queries],
            labels[gallery],
            None if cameras is None else (cameras[queries], cameras[gallery]),
        )
        for queries, gallery, cameras in splits
    ]
    return {
        name: value if isinstance(value, int) else np.mean([scores[name] for scores in split_scores], axis=0).tolist()
        for name, value in split_scores[0].items()
    }
