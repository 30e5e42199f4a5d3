"""Benchmark of the re-identification metrics on precomputed embeddings."""

import math
import statistics
import time
from typing import Any

import numpy as np

from experiments.bench.cases import Case
from experiments.bench.isolation import acquire_exclusive_access, get_peak_rss_megabytes
from experiments.bench.timing import BenchmarkOptions
from vcjax.metrics.reranking import Reranker
from vcjax.metrics.retrieval import retrieval_scores, similarities

_EMBEDDING_SIZE = 2048
# As in the test split of VeRi-776.
_CAMERA_COUNT = 20
_IMAGES_PER_IDENTITY = 58
# With this weight on its identity's center, an embedding's true matches rank first only some of the time.
_CENTER_WEIGHT = 0.25


def measure_case(case: Case, options: BenchmarkOptions) -> dict[str, Any]:
    """Time the retrieval metrics on random embeddings.

    Args:
        case: Its `batch_size` is the number of queries, its `count` the gallery size, and its `model` either `cosine`
            or `reranked`.
        options: The benchmark options.

    Returns:
        The median time in `seconds`, and the peak memory of the process in `megabytes`.
    """
    query_count, gallery_count = case.batch_size, case.count
    image_count = query_count + gallery_count
    identity_count = math.ceil(gallery_count / _IMAGES_PER_IDENTITY)
    rng = np.random.default_rng(0)
    identities = rng.integers(0, identity_count, image_count)
    cameras = rng.integers(0, _CAMERA_COUNT, image_count)
    centers = rng.standard_normal((identity_count, _EMBEDDING_SIZE), np.float32)
    embeddings = rng.standard_normal((image_count, _EMBEDDING_SIZE), np.float32)
    for embedding, identity in zip(embeddings, identities, strict=True):  # in place, to keep the peak memory low
        embedding += _CENTER_WEIGHT * centers[identity]
        embedding /= np.linalg.norm(embedding)

    def split_query_gallery(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values[:query_count], values[query_count:]

    def time_metrics() -> float:
        start_time = time.perf_counter()
        if case.model == "reranked":
            similarity_rows = Reranker(embeddings).iter_similarities(*split_query_gallery(np.arange(image_count)))
        else:
            similarity_rows = similarities(*split_query_gallery(embeddings))
        retrieval_scores(similarity_rows, *split_query_gallery(identities), split_query_gallery(cameras))
        return time.perf_counter() - start_time

    acquire_exclusive_access()
    median_seconds = statistics.median(time_metrics() for _ in range(options.rounds))
    return {"seconds": round(median_seconds, 2), "megabytes": get_peak_rss_megabytes()}
