"""Figures of ranked matches, for a re-identification run and for `vcjax search`."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vcjax.data.decode import ImageFile, decode_image
from vcjax.data.records import Record
from vcjax.metrics.retrieval import get_top_k_indices, similarities
from vcjax.tasks.evaluation_result import ErrorCase, EvaluationResult, log_figure_error
from vcjax.tasks.reid.data import build_query_gallery_splits
from vcjax.tasks.reid.metrics import get_retrieval_columns
from vcjax.visualization.charts import draw_cmc
from vcjax.visualization.tiles import Tile, draw_tiles, make_thumbnail

_MAX_SEARCH_QUERIES = 20
_MAX_EVALUATION_QUERIES = 12
_MAX_MATCHES = 10
_ERROR_SAMPLE_SIZE = 1000  # the number of queries among which the worst errors are selected


class _Ranking(NamedTuple):
    """A query's valid gallery indices by descending similarity. `cosines` and `is_match` cover the whole split."""

    query: int
    gallery: np.ndarray
    cosines: np.ndarray
    is_match: np.ndarray


def draw_search_results(rows: Sequence[dict[str, Any]], path: Path) -> None:
    """Draw the first queries of a search, each beside its top matches.

    Args:
        rows: The result of `Run.search`.
        path: The PNG file to write.
    """

    def make_tile(file: str, heading: str) -> Tile:
        return Tile(make_thumbnail(decode_image(file, ImageFile(Path(file)))), heading, file)

    queries = [(query, list(matches)) for query, matches in itertools.groupby(rows, lambda row: row["query"])]
    tiles = []
    for query, matches in queries[:_MAX_SEARCH_QUERIES]:
        match_tiles = [
            make_tile(row["gallery"], f"{row['rank']}: {row['score']:.3f}") for row in matches[:_MAX_MATCHES]
        ]
        tiles.append([make_tile(query, "query"), *match_tiles])
    suffix = f" to the first {len(tiles)} of {len(queries):,} queries" if len(queries) > len(tiles) else ""
    draw_tiles(tiles, f"Closest gallery images{suffix}", path)


def plot_results(result: EvaluationResult) -> None:
    """Write the CMC curve and, unless `figure_images` is 0, the ranked matches of random queries."""
    with log_figure_error("cmc.png"):
        draw_cmc(get_retrieval_columns(result.scores), result.caption, result.figures_directory / "cmc.png")
    query_count = min(result.config.runtime.figure_images, _MAX_EVALUATION_QUERIES)
    if not query_count:
        return
    records, tiles = result.examples.records, []
    for query, gallery, cosines, is_match in _iter_rankings(result, query_count):
        row = [Tile(_load_thumbnail(records[query]), "query", records[query].name)]
        for rank, index in enumerate(gallery[:_MAX_MATCHES], 1):
            heading = f"{rank}: {cosines[index]:.3f}"
            row.append(Tile(_load_thumbnail(records[index]), heading, records[index].name, bool(is_match[index])))
        tiles.append(row)
    draw_tiles(tiles, f"Ranked matches of {result.caption}", result.figures_directory / "matches.png")


def collect_errors(result: EvaluationResult, count: int) -> list[ErrorCase]:
    """Return the `count` queries whose first correct match has the worst rank, each with its top-ranked image."""
    candidates = []
    for query, gallery, _, is_match in _iter_rankings(result, _ERROR_SAMPLE_SIZE):
        if match_index := int(is_match[gallery].argmax()):
            candidates.append((match_index, query, gallery[0], gallery[match_index]))
    records, errors = result.examples.records, []
    for match_index, query, top_ranked, first_match in heapq.nlargest(count, candidates):
        indices = {"query": query, "ranked first": top_ranked, "correct match": first_match}
        images = {caption: Image.fromarray(_load_thumbnail(records[index])) for caption, index in indices.items()}
        errors.append(ErrorCase(records[query].name, f"First correct match at rank {match_index + 1:,}", images))
    return errors


def _load_thumbnail(record: Record) -> np.ndarray:
    return make_thumbnail(decode_image(record.name, record.image_source))


def _iter_rankings(result: EvaluationResult, query_count: int) -> Iterator[_Ranking]:
    """Rank the first test list's gallery for up to `query_count` random queries, as the metrics do."""
    embeddings, examples = result.outputs["embedding"], result.examples
    labels = np.array([record.label for record in examples.records])
    test_lists = build_query_gallery_splits(examples.records, examples.digests)
    queries, gallery, cameras = next(iter(test_lists.values()))[0]
    queries = np.random.default_rng(0).permutation(queries)[:query_count]
    for query, cosines in zip(queries, similarities(embeddings[queries], embeddings), strict=True):
        is_match = labels == labels[query]
        valid = gallery if cameras is None else gallery[~(is_match & (cameras == cameras[query]))[gallery]]
        if len(valid):
            yield _Ranking(query, valid[get_top_k_indices(cosines[valid], len(valid))], cosines, is_match)
