"""Approximate nearest-neighbor search over thumbnails, tolerant of shifts, crops and mirroring."""

import functools
import itertools
from collections.abc import Iterable

import numpy as np

from vcjax.data.loader import prefetch, split_into_chunks
from vcjax.data.registration import THUMBNAIL_SIZE, Window, get_luma

CANDIDATE_DTYPE = np.dtype(
    [("query", "i8"), ("reference", "i8"), ("window", "i8"), ("mirrored", "?"), ("distance", "f4")]
)
"""A pair to verify. `window` indexes `WINDOWS`, and `distance` is the squared distance between unit descriptors."""
NEIGHBOR_COUNT = 3
_FREQUENCY_COUNT = 8
_MAX_DISTANCE = 0.15
_MAX_CHECKS = 32  # leaves of the k-d trees that a search visits
_FLANN_INDEX_KDTREE = 1
_CHUNK_SIZE = 512


def _make_windows(scale: float, offsets: Iterable[float]) -> list[Window]:
    return [Window(scale, x, y) for x, y in itertools.product(offsets, repeat=2)]


WINDOWS = (
    *_make_windows(1, (0, -0.04, 0.04)),
    *_make_windows(1, (-0.08, 0.08)),
    *_make_windows(0.9, (-0.03, 0.03)),
    *_make_windows(0.8, (0, -0.07, 0.07)),
    Window(0.7),
)


def find_candidates(queries: np.ndarray, references: np.ndarray | None = None) -> np.ndarray:
    """For each query, find up to `NEIGHBOR_COUNT` references that resemble one of its `WINDOWS`.

    Args:
        queries: Thumbnails of shape `[query_count, THUMBNAIL_BYTES]`.
        references: Thumbnails of shape `[reference_count, THUMBNAIL_BYTES]`, or None to search the other queries.

    Returns:
        An array of `CANDIDATE_DTYPE`.
    """
    import cv2  # inference does not need it

    indexed = queries if references is None else references
    if not len(queries) or not len(indexed):
        return np.empty(0, CANDIDATE_DTYPE)
    chunks = [
        _compute_reference_descriptors(indexed[start : start + _CHUNK_SIZE])
        for start in range(0, len(indexed), _CHUNK_SIZE)
    ]
    reference_descriptors, tangents = map(np.vstack, zip(*chunks, strict=True))
    del chunks  # frees a second copy of the descriptors
    cv2.setRNGSeed(0)  # the k-d trees are randomized
    index = cv2.flann.Index(reference_descriptors, {"algorithm": _FLANN_INDEX_KDTREE, "trees": 4})
    neighbor_count = min(NEIGHBOR_COUNT, len(reference_descriptors))

    def search_window(luma: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
        descriptors = _compute_descriptors(luma, window)
        indices, distances = index.knnSearch(descriptors, neighbor_count, params={"checks": _MAX_CHECKS})
        neighbors = np.asarray(indices, np.intp)
        # Tangent distance: subtract the component of the difference that a small shift or zoom explains.
        explained = tangents[neighbors] @ (descriptors[:, None] - reference_descriptors[neighbors])[..., None]
        return neighbors, distances - np.square(explained).sum((2, 3))

    def search_chunk(indices: range) -> np.ndarray:
        luma = get_luma(queries[indices.start : indices.stop])
        neighbors, distances = map(np.stack, zip(*(search_window(luma, window) for window in WINDOWS), strict=True))
        window, row, rank = np.nonzero(distances < _MAX_DISTANCE)
        reference, mirrored = np.divmod(neighbors[window, row, rank], 2)
        hits = _make_candidates(row + indices.start, reference, window, mirrored, distances[window, row, rank])
        if references is None:
            hits = hits[hits["query"] != hits["reference"]]
        hits, ranks = rank_candidates(keep_closest_candidates(hits), "query")
        return hits[ranks < NEIGHBOR_COUNT]

    with prefetch(split_into_chunks(range(len(queries)), _CHUNK_SIZE), search_chunk) as results:
        return np.concatenate(list(results))


def align_pairs(thumbnails: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Find the best of `WINDOWS` for given pairs of thumbnails, without mirroring.

    Args:
        thumbnails: Thumbnails of shape `[image_count, THUMBNAIL_BYTES]`.
        pairs: (query, reference) indices into `thumbnails`, of shape `[pair_count, 2]`.

    Returns:
        An array of `CANDIDATE_DTYPE` with one element per pair.
    """
    results = []
    for chunk in np.array_split(pairs, len(pairs) // _CHUNK_SIZE + 1):
        luma = get_luma(thumbnails[chunk[:, 0]])
        references = _compute_descriptors(get_luma(thumbnails[chunk[:, 1]]), Window())
        differences = (_compute_descriptors(luma, window) - references for window in WINDOWS)
        distances = np.stack([np.square(difference).sum(1) for difference in differences])
        results.append(_make_candidates(*chunk.T, distances.argmin(0), np.zeros(len(chunk)), distances.min(0)))
    return np.concatenate(results)


def keep_closest_candidates(candidates: np.ndarray, unordered: bool = False) -> np.ndarray:
    """Keep the candidate with the smallest distance for each pair of images.

    Args:
        candidates: An array of `CANDIDATE_DTYPE`.
        unordered: Whether (a, b) and (b, a) are the same pair.

    Returns:
        One candidate per pair.
    """
    candidates = candidates[np.argsort(candidates["distance"], kind="stable")]
    pairs = np.stack([candidates["query"], candidates["reference"]])
    first, second = np.sort(pairs, axis=0) if unordered else pairs
    return candidates[np.unique(first << 32 | second, return_index=True)[1]]


def rank_candidates(candidates: np.ndarray, field: str) -> tuple[np.ndarray, np.ndarray]:
    """Rank the candidates of each image by distance.

    Args:
        candidates: An array of `CANDIDATE_DTYPE`.
        field: The field to group by, `query` or `reference`.

    Returns:
        The candidates sorted by `field` and then by distance, and the zero-based rank of each within its group.
    """
    candidates = candidates[np.lexsort((candidates["distance"], candidates[field]))]
    return candidates, np.arange(len(candidates)) - np.searchsorted(candidates[field], candidates[field])


def _make_candidates(*columns: np.ndarray) -> np.ndarray:
    return np.asarray(np.rec.fromarrays(list(columns), dtype=CANDIDATE_DTYPE))


def _compute_reference_descriptors(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return descriptors, and `[rows, 3, descriptor_size]` orthonormal bases of their derivatives.

    The derivatives are with respect to scale, x and y. Row 2i describes thumbnail i, and row 2i + 1 its mirror image.
    """
    luma = get_luma(thumbnails)
    luma = np.stack([luma, luma[..., ::-1]], 1).reshape(-1, THUMBNAIL_SIZE, THUMBNAIL_SIZE)
    steps = [(Window(0.98), Window(1.02)), (Window(x=-0.02), Window(x=0.02)), (Window(y=-0.02), Window(y=0.02))]
    derivatives = np.stack(
        [_compute_descriptors(luma, after) - _compute_descriptors(luma, before) for before, after in steps], -1
    )
    return _compute_descriptors(luma, Window()), np.linalg.qr(derivatives)[0].mT


@functools.cache
def _make_basis(scale: float, offset: float) -> np.ndarray:
    """Return `[_FREQUENCY_COUNT, THUMBNAIL_SIZE]` tapered DCT basis functions for one axis. The first sums to 1."""
    position = ((np.arange(THUMBNAIL_SIZE) + 0.5) / THUMBNAIL_SIZE - 0.5 - offset) / scale + 0.5
    taper = np.sqrt(np.sin(np.pi * position.clip(0, 1)))
    return (np.cos(np.pi * np.arange(_FREQUENCY_COUNT)[:, None] * position) * taper / taper.sum()).astype(np.float32)


def _compute_descriptors(luma: np.ndarray, window: Window) -> np.ndarray:
    """Return unit vectors of the low DCT coefficients of `window`, weighted by frequency to whiten the spectrum."""
    row_basis = _make_basis(window.scale, window.y)
    column_basis = _make_basis(window.scale, window.x)
    coefficients = row_basis @ (luma @ column_basis.T)
    coefficients -= coefficients[:, :1, :1] * np.outer(row_basis.sum(1), column_basis.sum(1))  # the window's mean
    frequencies = np.arange(_FREQUENCY_COUNT, dtype=np.float32)
    vectors = (coefficients * np.hypot(frequencies[:, None], frequencies)).reshape(len(luma), _FREQUENCY_COUNT**2)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-2)
