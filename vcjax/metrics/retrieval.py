"""Retrieval metrics: mean average precision (mAP), cumulative matching characteristic (CMC) and mINP."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

CMC_RANKS = 50
_MAX_BLOCK_ELEMENTS = 1 << 25


def similarities(queries: np.ndarray, gallery: np.ndarray) -> Iterator[np.ndarray]:
    """Compute the rows of `queries @ gallery.T`, keeping only one block of rows in memory at a time.

    Args:
        queries: `[query_count, width]`.
        gallery: `[gallery_count, width]`.

    Yields:
        Each query's dot products with the gallery, `[gallery_count]`.
    """
    block_size = max(_MAX_BLOCK_ELEMENTS // max(len(gallery), 1), 1)
    for start in range(0, len(queries), block_size):
        yield from queries[start : start + block_size] @ gallery.T


def get_top_k_indices(values: np.ndarray, count: int) -> np.ndarray:
    """Find the largest values of an array.

    Args:
        values: One-dimensional array.
        count: Maximum number of indices to return.

    Returns:
        The indices of the `count` largest values, by descending value. Ties are ordered by index.
    """
    if count < len(values):
        threshold = np.partition(values, -count)[-count]
        candidates = np.flatnonzero(~(values < threshold))  # Unlike `>=`, this also keeps NaN.
    else:
        candidates = np.arange(len(values))
    return candidates[np.argsort(-values[candidates], kind="stable")[:count]]


def retrieval_scores(
    rows: Iterable[np.ndarray],
    query_ids: np.ndarray,
    gallery_ids: np.ndarray,
    cameras: tuple[np.ndarray, np.ndarray] | None = None,
) -> dict[str, Any]:
    """Compute retrieval metrics, averaged over the queries that have a match in the gallery.

    A non-match that ties with a match is ranked before it, so the result does not depend on the gallery's order.

    Args:
        rows: For each query, its similarity to every gallery image, such as the output of `similarities`.
        query_ids: Identity of each query, as integers or strings.
        gallery_ids: Identity of each gallery image.
        cameras: Optional camera ids of the queries and of the gallery. Gallery images with both the identity and the
            camera of a query are excluded from that query's ranking.

    Returns:
        A JSON-serializable dictionary. `count` and `unmatched` are the numbers of queries with and without a match,
            and `gallery` is the gallery size. The metrics are `mAP`, `rank1`, `rank5`, `rank10`, `mINP` and `cmc`.
            `cmc[k - 1]` is the fraction of queries with a match in the top k. `mINP` is the mean precision at the last
            match (Ye et al., 2021).

    Raises:
        ValueError: If no query has a match in the gallery.
    """
    order = np.argsort(gallery_ids)
    sorted_ids = gallery_ids[order]
    starts, ends = sorted_ids.searchsorted(query_ids, "left"), sorted_ids.searchsorted(query_ids, "right")
    query_metrics = []
    for query, (row, start, end) in enumerate(zip(rows, starts, ends, strict=True)):
        same_identity = matches = order[start:end]
        if cameras is not None:
            query_cameras, gallery_cameras = cameras
            matches = same_identity[gallery_cameras[same_identity] != query_cameras[query]]
        if len(matches):
            query_metrics.append(_compute_query_metrics(row[matches], np.delete(row, same_identity)))
    if not query_metrics:
        raise ValueError(
            f"No query has a match in the gallery ({len(query_ids)} query_ids, {len(gallery_ids)} gallery_ids)."
        )
    first_match_ranks, average_precisions, last_match_precisions = np.array(query_metrics).T
    cmc = [float((first_match_ranks <= rank).mean()) for rank in range(1, CMC_RANKS + 1)]
    return {
        "count": len(query_metrics),
        "unmatched": len(query_ids) - len(query_metrics),
        "gallery": len(gallery_ids),
        "mAP": float(average_precisions.mean()),
        **{f"rank{rank}": cmc[rank - 1] for rank in (1, 5, 10)},
        "mINP": float(last_match_precisions.mean()),
        "cmc": cmc,
    }


def _compute_query_metrics(match_scores: np.ndarray, non_match_scores: np.ndarray) -> tuple[int, float, float]:
    """Return the first match's rank, the average precision and the precision at the last match."""
    non_match_scores.sort()  # In place, which avoids a second copy of the row.
    match_counts = np.arange(1, len(match_scores) + 1)
    ranks = match_counts + len(non_match_scores) - non_match_scores.searchsorted(np.sort(match_scores)[::-1])
    return ranks[0], (match_counts / ranks).sum() / len(ranks), len(ranks) / ranks[-1]
