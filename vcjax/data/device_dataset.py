"""Datasets whose decoded images are in device memory, so that the host sends only indices."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from vcjax.console import get_logger
from vcjax.data.dataset import DecodedDataset
from vcjax.data.loader import prefetch
from vcjax.ops import dispatch
from vcjax.ops.devices import Devices

logger = get_logger(__name__)

DEVICE_MEMORY_FRACTION = 0.25
_UPLOAD_CHUNK_BYTES = 32 << 20


@dataclasses.dataclass(frozen=True)
class DeviceDataset(DecodedDataset):
    """A dataset with a copy of its pixels on every device. A batch's `image` holds indices for `gather_images`.

    Attributes:
        gather: A compiled function from sharded indices to sharded uint8 images.
    """

    gather: Callable[[jax.Array], jax.Array]

    def read_images(self, indices: np.ndarray) -> np.ndarray:
        """Return `indices` as int32, instead of their images."""
        return indices.astype(np.int32)

    def get_thread_count(self, device_count: int) -> int:
        """Return 1, because collating indices holds the GIL."""
        return 1


def gather_images(dataset: DecodedDataset, batch: dict[str, Any]) -> dict[str, Any]:
    """Replace the indices in a batch with images from device memory.

    Args:
        dataset: The dataset from which `batch` was read.
        batch: A batch that is sharded over the devices.

    Returns:
        The batch with pixels as its `image`. It is unchanged if `dataset` is not in device memory.
    """
    if isinstance(dataset, DeviceDataset):
        return batch | {"image": dataset.gather(batch["image"])}
    return batch


def upload_splits(
    splits: dict[str, DecodedDataset], devices: Devices, limit_gb: float | None
) -> dict[str, DecodedDataset]:
    """Copy the train split and then the val split to device memory, each if it fits in the remaining limit.

    Args:
        splits: The datasets by split name. The test split is read only once, so it stays on the host.
        devices: The devices, each of which receives a full copy.
        limit_gb: The limit per device, in gigabytes. None means `DEVICE_MEMORY_FRACTION` of an accelerator's memory,
            and 0 on a CPU.

    Returns:
        `splits`, with the uploaded datasets replaced by `DeviceDataset`.
    """
    if limit_gb is None:
        limit_gb = 0 if dispatch.targets_cpu() else DEVICE_MEMORY_FRACTION * devices.get_memory_bytes() / 1e9
    free_bytes = limit_gb * 1e9
    uploaded = {}
    for name in ("train", "val"):
        if name not in splits:
            continue
        split_bytes = len(splits[name]) * math.prod(splits[name].decoded.image_shape)
        if not devices.all_reduce_max(split_bytes > free_bytes):  # all processes must run the same programs
            logger.info(f"Keeping the {name} split's images in device memory ({math.ceil(split_bytes / 1e6):,} MB).")
            uploaded[name] = _upload_dataset(splits[name], devices)
            free_bytes -= split_bytes
    return splits | uploaded


def _upload_dataset(dataset: DecodedDataset, devices: Devices) -> DeviceDataset:
    """Copy the images to every device in chunks, so that neither the host nor a device holds a second copy."""
    image_shape = dataset.decoded.image_shape
    image_bytes = math.prod(image_shape)
    image_count = len(dataset)
    chunk_size = min(max(_UPLOAD_CHUNK_BYTES // image_bytes, 1), image_count)
    # The last chunk overlaps the previous one, so that all chunks have one shape and compile once.
    starts = [min(start, image_count - chunk_size) for start in range(0, image_count, chunk_size)]

    # Each image is flattened. With four axes, XLA may choose another layout and copy the whole array on every gather.
    def load_chunk(start: int) -> tuple[np.ndarray, np.int32]:
        return dataset.read_images(np.arange(start, start + chunk_size)).reshape(chunk_size, -1), np.int32(start)

    def write_chunk(rows: jax.Array, chunk: jax.Array, start: jax.Array) -> jax.Array:
        return lax.dynamic_update_slice_in_dim(rows, chunk, start, 0)

    def gather_rows(rows: jax.Array, indices: jax.Array) -> jax.Array:
        return rows.at[indices].get(mode="promise_in_bounds").reshape(*indices.shape, *image_shape)

    allocate = devices.compile(lambda value: jnp.full((image_count, image_bytes), value))
    write = devices.compile(write_chunk, donate_first=True)
    gather = devices.compile(gather_rows)
    pixels = allocate(devices.replicate(np.uint8(0)))
    with prefetch(starts, load_chunk, dataset.get_thread_count(1)) as chunks:
        for chunk in chunks:
            pixels = write(pixels, *devices.replicate(chunk))
    return DeviceDataset(dataset.records, dataset.rows, dataset.decoded, lambda indices: gather(pixels, indices))
