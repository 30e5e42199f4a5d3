"""k-reciprocal re-ranking (Zhong et al., 2017), with sparse matrices so that memory is linear in the image count."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from vcjax.metrics.retrieval import get_top_k_indices, similarities


class Reranker:
    """Similarity between images based on the overlap of their k-reciprocal nearest neighbors.

    Args:
        embeddings: L2-normalized embeddings of all query and gallery images, `[images, width]`.
        neighbor_count: Size of the reciprocal neighborhoods (the paper's k1).
        expansion_count: Number of neighbors averaged in the local query expansion (the paper's k2).
        original_weight: Weight of the original distance relative to the Jaccard distance (the paper's lambda).
    """

    def __init__(
        self, embeddings: np.ndarray, neighbor_count: int = 20, expansion_count: int = 6, original_weight: float = 0.3
    ) -> None:
        self._embeddings = embeddings
        self._original_weight = original_weight
        neighbors, self._max_distances = _find_neighbors(embeddings, max(neighbor_count + 1, expansion_count))
        features = _build_expanded_reciprocal_graph(neighbors, neighbor_count)
        for index in range(len(embeddings)):
            row_slice = slice(*features.indptr[index : index + 2])
            cosines = embeddings[features.indices[row_slice]] @ embeddings[index]
            weights = np.exp(-self._compute_original_distances(index, cosines))  # Eq. 7
            features.data[row_slice] = weights / weights.sum()
        expansion_neighbors = neighbors[:, :expansion_count]
        self._features = _build_neighbor_graph(expansion_neighbors) @ features / expansion_neighbors.shape[1]  # Eq. 11

    def iter_similarities(self, queries: np.ndarray, gallery: np.ndarray) -> Iterator[np.ndarray]:
        """Compute the re-ranked similarities of queries to a gallery.

        Args:
            queries: Indices of the query images in `embeddings`.
            gallery: Indices of the gallery images in `embeddings`.

        Yields:
            For each query, one minus its final distance (Eq. 12) to every gallery image, `[len(gallery)]`.
        """
        features, weight = self._features, self._original_weight
        inverted_index = features[gallery].tocsc()
        rows = similarities(self._embeddings[queries], self._embeddings[gallery])
        for query, cosines in zip(queries, rows, strict=True):
            row_slice = slice(*features.indptr[query : query + 2])
            postings = inverted_index[:, features.indices[row_slice]]
            minima = np.minimum(postings.data, features.data[row_slice].repeat(np.diff(postings.indptr)))
            intersection = np.bincount(postings.indices, minima, len(gallery))
            jaccard_distances = 1 - intersection / (2 - intersection)  # Eq. 10, given that every feature sums to 1.
            yield 1 - (1 - weight) * jaccard_distances - weight * self._compute_original_distances(query, cosines)

    def _compute_original_distances(self, index: int, cosines: np.ndarray) -> np.ndarray:
        """Return squared distances from image `index`, normalized by their maximum as in the authors' code."""
        return (1 - cosines) / self._max_distances[index]


def _find_neighbors(embeddings: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of every image's `count` nearest neighbors, and its largest cosine distance."""
    neighbors, max_distances = [], []
    for index, row in enumerate(similarities(embeddings, embeddings)):
        max_distances.append(1 - row.min())
        row[index] = np.inf  # Rank the image itself first, even if it has duplicates.
        neighbors.append(get_top_k_indices(row, count))
    return np.stack(neighbors), np.maximum(max_distances, 1e-6)


def _build_neighbor_graph(neighbors: np.ndarray) -> sparse.csr_array:
    """Convert `[images, k]` neighbor indices to an adjacency matrix."""
    image_count, neighbor_count = neighbors.shape
    row_starts = np.arange(image_count + 1) * neighbor_count
    values = np.ones(neighbors.size, np.float32)
    return sparse.csr_array((values, neighbors.flatten(), row_starts), (image_count, image_count))


def _build_reciprocal_graph(neighbors: np.ndarray, k: int) -> sparse.csr_array:
    """Return the adjacency matrix of the k-reciprocal nearest neighbors (Eq. 3)."""
    graph = _build_neighbor_graph(neighbors[:, : k + 1])
    return graph * graph.T


def _build_expanded_reciprocal_graph(neighbors: np.ndarray, k: int) -> sparse.csr_array:
    """Add to each k-reciprocal set its members' k/2-reciprocal sets that it overlaps by more than 2/3 (Eq. 4)."""
    graph = _build_reciprocal_graph(neighbors, k)
    half_graph = _build_reciprocal_graph(neighbors, round(k / 2))
    overlap = ((graph @ half_graph.T) * graph).tocoo()
    overlap.data = (3 * overlap.data > 2 * half_graph.sum(1)[overlap.col]).astype(np.float32)
    return (graph + overlap @ half_graph).tocsr()
