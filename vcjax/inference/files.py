"""Inference on image files, some of which may be unreadable."""

import collections
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from vcjax.data.decode import ImageFile, UnreadableImageError, decode_image, get_file_cache_key
from vcjax.errors import VcjaxError
from vcjax.inference.embedding_cache import EmbeddingCache
from vcjax.inference.predictor import Predictor
from vcjax.tasks.base import Batch

ErrorHandler = Callable[[VcjaxError], object] | None
"""Receives the error for each unreadable file. With None, the first error is raised."""
BatchOutputs = Iterator[tuple[list[int], Batch]]


def read_image_file(file: str) -> Image.Image:
    """Return the upright RGB image in `file`, or raise `UnreadableImageError` with a message that names it."""
    try:
        return decode_image(file, ImageFile(Path(file)))
    except UnreadableImageError as error:
        raise UnreadableImageError(f"Cannot read {error}.") from error


def iter_file_outputs(
    files: list[str], predictor: Predictor, on_error: ErrorHandler, min_score: float | None = None
) -> BatchOutputs:
    """Run `predictor` on image files.

    Args:
        files: The paths.
        predictor: The model.
        on_error: Receives the error for each unreadable file. If it is None, the first error is raised, after the
            outputs of all earlier files.
        min_score: As for `Predictor.predict`.

    Yields:
        For each batch, the indices into `files` of the readable ones, and their outputs.
    """
    errors: dict[int, VcjaxError] = {}

    def load_image(index: int) -> Image.Image | None:
        try:
            return read_image_file(files[index])
        except UnreadableImageError as error:
            errors[index] = UnreadableImageError(str(error))  # without the traceback, which references pixels
            return None

    for indices, outputs in predictor.iter_outputs(len(files), load_image, min_score):
        failed_indices = [index for index in indices.tolist() if index in errors]
        is_kept = ~np.isin(indices, failed_indices)
        if failed_indices and not on_error:
            is_kept = indices < failed_indices[0]
        yield indices[is_kept].tolist(), {name: values[is_kept] for name, values in outputs.items()}
        for index in failed_indices:
            if not on_error:
                raise errors[index]
            on_error(errors[index])


def embed_files(
    files: list[str], width: int, cache: EmbeddingCache, compute_outputs: Callable[[list[str]], BatchOutputs]
) -> tuple[np.ndarray, set[str]]:
    """Get the embeddings of image files, and compute only those that are not cached.

    Args:
        files: The paths, which may repeat.
        width: The length of an embedding.
        cache: Supplies known embeddings, and stores new ones.
        compute_outputs: Runs the model on the uncached files, as `iter_file_outputs` does.

    Returns:
        The embeddings `[readable_count, width]` in the order of `files`, and the unreadable files.
    """
    embeddings = np.empty((len(files), width), np.float32)
    uncached_rows = collections.defaultdict(list)
    for row, file in enumerate(files):
        key = get_file_cache_key(Path(file).absolute())
        if (vector := cache.get(key)) is None:
            uncached_rows[key].append(row)
        else:
            embeddings[row] = vector
    if keys := list(uncached_rows):
        for indices, outputs in compute_outputs([files[uncached_rows[key][0]] for key in keys]):
            cache.put([keys[index] for index in indices], outputs["embedding"])
            for index, vector in zip(indices, outputs["embedding"], strict=True):
                embeddings[uncached_rows.pop(keys[index])] = vector
    if unreadable_rows := [row for rows in uncached_rows.values() for row in rows]:
        embeddings = np.delete(embeddings, unreadable_rows, axis=0)
    return embeddings, {files[row] for row in unreadable_rows}
