"""Ranking a gallery of images for each query."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vcjax.metrics.retrieval import get_top_k_indices, similarities

MATCH_COLUMNS = ("query", "rank", "gallery", "score")


def iter_ranked_matches(
    queries: Sequence[str], gallery: Sequence[str], embeddings: np.ndarray, top_k: int
) -> Iterator[dict[str, Any]]:
    """Rank the gallery by cosine similarity to each query.

    Args:
        queries: The query images' names.
        gallery: The gallery images' names.
        embeddings: The L2-normalized embeddings of `queries`, followed by those of `gallery`.
        top_k: The number of matches for each query.

    Yields:
        A dict with `MATCH_COLUMNS` for each match, by query and then by rank.
    """
    query_embeddings, gallery_embeddings = np.split(embeddings, [len(queries)])
    for query, cosines in zip(queries, similarities(query_embeddings, gallery_embeddings), strict=True):
        for rank, index in enumerate(get_top_k_indices(cosines, top_k), 1):
            yield {"query": query, "rank": rank, "gallery": gallery[index], "score": float(cosines[index].clip(-1, 1))}
