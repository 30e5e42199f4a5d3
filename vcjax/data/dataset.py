"""A dataset of records with their decoded images."""

import collections
import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vcjax.console import get_logger
from vcjax.data.cache import DecodedImages
from vcjax.data.duplicates import Signatures
from vcjax.data.loader import CPU_COUNT
from vcjax.data.records import Record
from vcjax.errors import VcjaxError, format_truncated_list
from vcjax.preprocessing import Preprocessing

logger = get_logger(__name__)

MAX_UNREADABLE_FRACTION = 0.01
_THREADS_PER_DEVICE = 4


def has_too_many_unreadable_images(decoded: DecodedImages) -> bool:
    """Return whether more than `MAX_UNREADABLE_FRACTION` of the images in `decoded` failed to decode."""
    return len(decoded.unreadable) > MAX_UNREADABLE_FRACTION * len(decoded.digests)


@dataclasses.dataclass(frozen=True)
class DecodedDataset:
    """A subset of records, with access to their decoded images.

    Attributes:
        records: The records in the subset.
        rows: The index of each record in `decoded`.
        decoded: The images of the full dataset, which all its subsets use.
    """

    records: Sequence[Record]
    rows: np.ndarray
    decoded: DecodedImages

    @classmethod
    def load(cls, records: Sequence[Record], preprocessing: Preprocessing, cache_gb: float) -> "DecodedDataset":
        """Decode records through the cache. Unreadable images are logged and skipped.

        Args:
            records: The records to decode.
            preprocessing: Determines how the images are resized.
            cache_gb: The size limit of the image cache, in gigabytes.

        Returns:
            The dataset of the readable records.

        Raises:
            VcjaxError: If more than `MAX_UNREADABLE_FRACTION` of the images are unreadable.
        """
        decoded = DecodedImages(records, preprocessing, cache_gb)
        if decoded.unreadable:
            names = format_truncated_list(decoded.unreadable)
            summary = f"{len(decoded.unreadable):,} of {len(records):,} images cannot be read: {names}."
            if has_too_many_unreadable_images(decoded):
                raise VcjaxError(f"{summary} The limit is {MAX_UNREADABLE_FRACTION:.0%}; repair or remove these files.")
            logger.warning(f"{summary} They are skipped.")
        return cls.from_readable(records, decoded)

    @classmethod
    def from_readable(cls, records: Sequence[Record], decoded: DecodedImages) -> "DecodedDataset":
        """Create a dataset from images that are already decoded.

        Args:
            records: The records from which `decoded` was created.
            decoded: Their images.

        Returns:
            The dataset of the readable records.
        """
        unfiltered = cls(records, np.arange(len(records)), decoded)
        return unfiltered.select(row for row, digest in enumerate(decoded.digests) if digest)

    def __len__(self) -> int:
        return len(self.records)

    @functools.cached_property
    def digests(self) -> list[str]:
        """The `compute_content_digest` of each record's image."""
        return [str(self.decoded.digests[row]) for row in self.rows]

    def read_signatures(self) -> Signatures:
        """Return the digests and thumbnails of the images, for duplicate detection."""
        return Signatures(self.digests, self.decoded.read_thumbnails(self.rows))

    def select(self, indices: Iterable[int]) -> "DecodedDataset":
        """Select a subset, without copying images.

        Args:
            indices: Indices into `records`.

        Returns:
            The dataset of those records, in the order of `indices`.
        """
        indices = list(indices)
        return DecodedDataset([self.records[index] for index in indices], self.rows[indices], self.decoded)

    def sample_round_robin(self, count: int) -> "DecodedDataset":
        """Sample records with a fixed seed, cycling through the classes so that a small sample is diverse.

        Args:
            count: The maximum number of records.

        Returns:
            The sampled subset.
        """
        class_counts = collections.Counter[int]()
        rank_in_class = {}
        for index in np.random.default_rng(0).permutation(len(self)).tolist():
            label = self.records[index].label
            class_counts[label] += 1
            rank_in_class[index] = class_counts[label]
        return self.select(sorted(rank_in_class, key=rank_in_class.__getitem__)[:count])

    def get_thread_count(self, device_count: int) -> int:
        """Choose the number of threads that load batches.

        Args:
            device_count: The number of devices that consume the batches.

        Returns:
            `CPU_COUNT` for streamed images. Copying from the cache needs fewer, and more would delay the first batch.
        """
        return CPU_COUNT if self.decoded.streamed else min(CPU_COUNT, _THREADS_PER_DEVICE * device_count)

    def read_images(self, indices: np.ndarray) -> np.ndarray:
        """Read resized images.

        Args:
            indices: Indices into `records`.

        Returns:
            A uint8 array of shape `[len(indices), height, width, 3]`.
        """
        return self.decoded.read_images(self.rows[indices])

    def read_batch(self, indices: np.ndarray) -> dict[str, Any]:
        """Read a batch of images, without labels.

        Args:
            indices: Indices into `records`.

        Returns:
            A dict in the format of `make_image_batch`.
        """
        return self.decoded.make_batch(self.rows[indices], self.read_images(indices))

    @functools.cached_property
    def max_box_count(self) -> int:
        """The largest number of boxes in one record."""
        return max(len(record.boxes) for record in self.records)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of every record's name, label, boxes and pixels. It does not depend on the dataset's location."""
        pairs = zip(self.records, self.digests, strict=True)
        rows = [(record.name, record.label, digest, *map(tuple, record.boxes)) for record, digest in pairs]
        return hashlib.sha256(ascii(rows).encode()).hexdigest()[:32]
