"""Detection of exact duplicates, near duplicates and consecutive video frames, in nearly linear time."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Sequence

import numpy as np
import scipy  # loads a submodule on first use; inference needs none

from vcjax.data import neighbors
from vcjax.data.loader import prefetch, split_into_chunks
from vcjax.data.registration import THUMBNAIL_BYTES, Comparison, compare_thumbnails, compute_static_fraction

# Duplicates match in every region. Frames of one scene correlate globally, but differ where an object has moved.
_DUPLICATE_THRESHOLDS = Comparison(correlation=0.96, peak_error=2, chroma_error=8, texture_error=0.78)
_SCENE_CORRELATION = 0.93
# Files that are adjacent in name order have looser thresholds. The longer strides bridge a brief occlusion.
_FRAME_CORRELATION = 0.7
_FRAME_DISTANCE = 0.5
_FRAME_STRIDES = (1, 3, 9)
_MIN_STATIC_FRACTION = 0.4
_CHUNK_SIZE = 256


@dataclasses.dataclass(frozen=True)
class Signatures:
    """The content digests and thumbnails of a sequence of images.

    Attributes:
        digests: The `compute_content_digest` of each image.
        thumbnails: uint8 `[count, THUMBNAIL_BYTES]`, from `compute_thumbnail`. An all-zero thumbnail matches nothing.
    """

    digests: Sequence[str]
    thumbnails: np.ndarray

    @classmethod
    def from_digests(cls, digests: Sequence[str]) -> "Signatures":
        """Create signatures that match exact duplicates only.

        Args:
            digests: The content digest of each image.

        Returns:
            Signatures with all-zero thumbnails.
        """
        return cls(digests, np.broadcast_to(np.uint8(0), (len(digests), THUMBNAIL_BYTES)))

    @classmethod
    def concatenate(cls, signatures: Sequence["Signatures"]) -> "Signatures":
        """Concatenate the signatures of several sequences of images.

        Args:
            signatures: One or more signatures.

        Returns:
            The signatures of all images, in order.
        """
        digests = [digest for item in signatures for digest in item.digests]
        return cls(digests, np.concatenate([item.thumbnails for item in signatures]))

    def select(self, indices: Iterable[int]) -> "Signatures":
        """Select a subset of the images.

        Args:
            indices: Indices into `digests`.

        Returns:
            The signatures of those images, in the order of `indices`.
        """
        indices = list(indices)
        if indices == list(range(len(self.digests))):  # saves a copy of the thumbnails
            return self
        return Signatures([self.digests[index] for index in indices], self.thumbnails[indices])

    def find_exact_duplicates(self) -> list[list[int]]:
        """Return the indices of each set of images with equal pixels."""
        return _collect_sets(self._first_indices)

    def find_near_duplicates(self) -> list[list[int]]:
        """Return the indices of each set of near duplicates, direct or transitive, with their exact duplicates."""
        pairs, is_duplicate = self._similar_pairs
        sets = _collect_sets(self._label_components(pairs[is_duplicate]))
        return [members for members in sets if len({self.digests[index] for index in members}) > 1]

    def label_scenes(self, order: Sequence[int]) -> np.ndarray:
        """Cluster the images into scenes: sets of duplicates and of continuous video frames.

        Args:
            order: The indices of all images, in their presumed recording order.

        Returns:
            An integer scene label for each image.
        """
        links, _ = self._similar_pairs
        sequence = np.array(order, int)
        sequence = sequence[self._has_thumbnail[sequence]]
        for stride in _FRAME_STRIDES:
            labels = self._label_components(links)
            pairs = np.stack([sequence[:-stride], sequence[stride:]], 1)
            pairs = pairs[labels[pairs[:, 0]] != labels[pairs[:, 1]]]
            if stride > 1:
                pairs = pairs[(np.bincount(labels)[labels[pairs]] > stride).any(1)]
            links = np.vstack([links, *self._find_consecutive_frames(pairs)])
        return self._label_components(links)

    def has_duplicate_in(self, other: "Signatures") -> np.ndarray:
        """Find the images that have an exact or near duplicate in another set.

        Args:
            other: The signatures of the set to search.

        Returns:
            A boolean array with one element for each image of `self`.
        """
        other_digests = set(other.digests)
        has_duplicate = np.array([digest in other_digests for digest in self.digests], bool)
        indices = np.flatnonzero(~has_duplicate & self._has_thumbnail)
        queries = self.select(indices)
        references = other.select(other._distinct_indices)
        # Either image of a pair may be the crop, so both directions are searched.
        for forward in (True, False):
            first, second = (queries, references) if forward else (references, queries)
            candidates = neighbors.find_candidates(first.thumbnails, second.thumbnails)
            field = "query" if forward else "reference"
            candidates, ranks = neighbors.rank_candidates(candidates, field)
            for rank in range(neighbors.NEIGHBOR_COUNT):
                pending = candidates[(ranks == rank) & ~has_duplicate[indices[candidates[field]]]]
                pairs, is_duplicate = _verify_candidates(pending, first, second, _DUPLICATE_THRESHOLDS.correlation)
                has_duplicate[indices[pairs[is_duplicate, 0 if forward else 1]]] = True
        return has_duplicate

    def _find_consecutive_frames(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `[count, 2]` index `pairs` with a static background, and those that match after registration."""
        chunks = np.array_split(pairs, len(pairs) // _CHUNK_SIZE + 1)
        fractions = np.concatenate([compute_static_fraction(*self.thumbnails[chunk.T]) for chunk in chunks])
        is_static = fractions > _MIN_STATIC_FRACTION
        candidates = neighbors.align_pairs(self.thumbnails, pairs[~is_static])
        candidates = candidates[candidates["distance"] < _FRAME_DISTANCE]
        return pairs[is_static], _verify_candidates(candidates, self, self, _FRAME_CORRELATION)[0]

    @functools.cached_property
    def _has_thumbnail(self) -> np.ndarray:
        return self.thumbnails.max(1) > 0

    @functools.cached_property
    def _first_indices(self) -> np.ndarray:
        """For each image, the index of the first image with the same digest."""
        index_by_digest: dict[str, int] = {}
        return np.array([index_by_digest.setdefault(digest, index) for index, digest in enumerate(self.digests)], int)

    @functools.cached_property
    def _distinct_indices(self) -> np.ndarray:
        """The index of one image per digest, excluding images with an all-zero thumbnail."""
        indices = np.unique(self._first_indices)
        return indices[self._has_thumbnail[indices]]

    @functools.cached_property
    def _similar_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The result of `_verify_candidates` for every distinct image and its nearest neighbors."""
        distinct = self.select(self._distinct_indices)
        candidates = neighbors.keep_closest_candidates(neighbors.find_candidates(distinct.thumbnails), unordered=True)
        pairs, is_duplicate = _verify_candidates(candidates, distinct, distinct, _SCENE_CORRELATION)
        return self._distinct_indices[pairs], is_duplicate

    def _label_components(self, links: np.ndarray) -> np.ndarray:
        """Label the connected components of the graph whose edges are the `[count, 2]` `links` and equal digests."""
        count = len(self.digests)
        edges = np.vstack([links, np.stack([np.arange(count), self._first_indices], 1)])
        graph = scipy.sparse.coo_array((np.ones(len(edges), bool), edges.T), (count, count))
        return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def _verify_candidates(
    candidates: np.ndarray, queries: Signatures, references: Signatures, min_correlation: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `[count, 2]` indices of the `candidates` that reach `min_correlation`, and a duplicate mask."""

    def compare_pair(query: int, reference: int, window: int, mirrored: bool, _: float) -> Comparison:
        thumbnails = queries.thumbnails[query], references.thumbnails[reference]
        return compare_thumbnails(*thumbnails, neighbors.WINDOWS[window], mirrored, min_correlation)

    def compare_chunk(indices: range) -> np.ndarray:
        return np.array([compare_pair(*row) for row in candidates[indices.start : indices.stop].tolist()])

    if not len(candidates):
        return np.empty((0, 2), int), np.empty(0, bool)
    with prefetch(split_into_chunks(range(len(candidates)), _CHUNK_SIZE), compare_chunk) as results:
        correlation, peak_error, chroma_error, texture_error = np.vstack(list(results)).T
    is_similar = chroma_error < _DUPLICATE_THRESHOLDS.chroma_error  # infinite below `min_correlation`
    is_duplicate = correlation > _DUPLICATE_THRESHOLDS.correlation
    is_duplicate &= peak_error < _DUPLICATE_THRESHOLDS.peak_error
    is_duplicate &= texture_error < _DUPLICATE_THRESHOLDS.texture_error
    return np.stack([candidates["query"], candidates["reference"]], 1)[is_similar], is_duplicate[is_similar]


def _collect_sets(labels: np.ndarray) -> list[list[int]]:
    """Return the indices of each value that occurs more than once in `labels`."""
    sets = collections.defaultdict(list)
    for index in np.flatnonzero(np.bincount(labels)[labels] > 1).tolist():
        sets[labels[index]].append(index)
    return list(sets.values())
