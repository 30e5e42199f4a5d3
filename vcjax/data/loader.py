"""Parallel loading with Grain.

It uses threads instead of worker processes: reading a memory map and decoding with Pillow both release the GIL, and
threads need no copy of the data, no absl flags and no separate device.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import grain

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")

CPU_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def prefetch(
    items: Sequence[Item] | Any, load: Callable[[Item], Loaded], thread_count: int = CPU_COUNT
) -> Iterator[Iterator[Loaded]]:
    """Map a function over items in background threads, ahead of the consumer.

    Args:
        items: A sequence, or any object with `__len__` and `__getitem__`.
        load: The function to apply to each item.
        thread_count: The number of threads. Up to twice as many results are buffered.

    Yields:
        An iterator over `load(item)`, in the order of `items`. It is closed when the context exits.
    """
    options = grain.ReadOptions(num_threads=thread_count, prefetch_buffer_size=2 * thread_count)
    iterator = iter(grain.MapDataset.source(items).map(load).to_iter_dataset(options))
    try:
        yield iterator
    finally:
        iterator.close()


def split_into_chunks(items: Sequence[Item], chunk_size: int) -> list[Sequence[Item]]:
    """Split a sequence into consecutive slices.

    Args:
        items: The sequence to split.
        chunk_size: The length of every slice but the last, which may be shorter.

    Returns:
        The slices, in order.
    """
    return [items[start : start + chunk_size] for start in range(0, len(items), chunk_size)]
