"""Inference in chunks of a batch that are small enough for their activations to stay in the CPU cache."""

import math
from collections.abc import Callable

import jax

from vcjax.ops import dispatch

_MAX_CHUNK_PIXELS = 2 * 224 * 224


def map_in_chunks(function: Callable[[jax.Array], jax.Array], images: jax.Array) -> jax.Array:
    """Compute `function(images)`, looping over chunks of the batch if that is faster.

    Chunking applies only on a CPU and under tracing. Outside `jit`, the loop would be recompiled for every call.

    Args:
        function: Maps a batch of images to an array with the same batch axis. It must process images independently.
        images: `[batch, height, width, channels]`.

    Returns:
        The result of `function` for the whole batch.
    """
    has_static_shape = all(isinstance(length, int) and length for length in images.shape)
    if not (dispatch.cpu_kernels_enabled() and isinstance(images, jax.core.Tracer) and has_static_shape):
        return function(images)
    max_chunk_size = max(_MAX_CHUNK_PIXELS // math.prod(images.shape[1:3]), 1)
    chunk_size = next(size for size in range(max_chunk_size, 0, -1) if len(images) % size == 0)
    # A small batch gains too little from chunking, and small chunks underutilize the cores.
    if len(images) < 4 * max_chunk_size or 2 * chunk_size < max_chunk_size:
        return function(images)
    results = jax.lax.map(function, images.reshape(-1, chunk_size, *images.shape[1:]))
    return results.reshape(-1, *results.shape[2:])
