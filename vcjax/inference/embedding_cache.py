"""An on-disk cache of embeddings, so that only the new images of a growing gallery are embedded."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence

import numpy as np

from vcjax.data.cache_directory import CacheDirectory
from vcjax.errors import VcjaxError

_CACHE = CacheDirectory("embeddings", r"\w+\.sqlite")


class EmbeddingCache:
    """A table of float32 embeddings, indexed by the cache key of their image.

    Args:
        database: A connection to a database with the `embeddings` table.
        limit_bytes: The maximum total size of the embeddings.
    """

    def __init__(self, database: sqlite3.Connection, limit_bytes: int) -> None:
        self._database = database
        self._limit_bytes = limit_bytes

    def get(self, key: str) -> np.ndarray | None:
        """Read one embedding.

        Args:
            key: The image's cache key.

        Returns:
            The read-only embedding, or None if it is not cached.
        """
        row = self._database.execute("SELECT vector FROM embeddings WHERE stamp = ?", (ascii(key),)).fetchone()
        return None if row is None else np.frombuffer(row[0], np.float32)

    def put(self, keys: Sequence[str], embeddings: np.ndarray) -> None:
        """Store embeddings, and evict the oldest ones that exceed the size limit.

        Args:
            keys: The cache key of each image. A key that is already stored keeps its embedding.
            embeddings: An array of shape `[len(keys), features]`.
        """
        rows = [
            (ascii(key), embedding.astype(np.float32).tobytes())
            for key, embedding in zip(keys, embeddings, strict=True)
        ]
        max_row_count = self._limit_bytes // (np.dtype(np.float32).itemsize * embeddings.shape[1])
        with self._database:
            self._database.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)
            self._database.execute(
                "DELETE FROM embeddings WHERE rowid <= (SELECT max(rowid) FROM embeddings) - ?", (max_row_count,)
            )


@contextlib.contextmanager
def open_embedding_cache(model_key: str, limit_gb: float) -> Iterator[EmbeddingCache]:
    """Open the embedding cache of one model. On exit, evict other models' caches that exceed the size limit.

    Args:
        model_key: An identifier of the model and its weights, made of word characters.
        limit_gb: The size limit of all embedding caches, in gigabytes, unless one was opened with a larger limit.

    Yields:
        The cache.

    Raises:
        VcjaxError: If SQLite reports an error, such as a corrupt database.
    """
    with _CACHE.acquire(f"{model_key}.sqlite", int(limit_gb * 1e9)) as path:
        try:
            with contextlib.closing(sqlite3.connect(path, timeout=60)) as database:
                database.execute("CREATE TABLE IF NOT EXISTS embeddings (stamp TEXT PRIMARY KEY, vector BLOB)")
                yield EmbeddingCache(database, _CACHE.get_limit())
        except sqlite3.Error as error:
            raise VcjaxError(f"Cannot use the cache {path} ({error}). It is safe to delete.") from error
        _CACHE.evict()
