"""The on-disk cache of decoded images, as memory-mapped uint8 files."""

import hashlib
import math
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import PIL

from vcjax.console import get_logger, show_progress
from vcjax.data.cache_directory import IMAGE_CACHE
from vcjax.data.decode import UnreadableImageError, compute_content_digest, decode_image, make_image_batch, resize
from vcjax.data.loader import prefetch, split_into_chunks
from vcjax.data.records import Record
from vcjax.data.registration import THUMBNAIL_BYTES, compute_thumbnail
from vcjax.files import fsync_file, read_json, write_json
from vcjax.preprocessing import Preprocessing, Size

logger = get_logger(__name__)

# Increment this when decoding changes, to invalidate existing cache entries.
_VERSION = 4
_PIXELS_FILE = "pixels.u8"
_THUMBNAILS_FILE = "thumbnails.u8"
_INDEX_FILE = "index.json"
_CHUNK_SIZE = 32
METADATA_ONLY_PREPROCESSING = Preprocessing((1, 1), crop_fraction=1, keep_aspect=False, interpolation="bilinear")
"""Resizes to one pixel, for callers that need only the digests, sizes and thumbnails."""


class DecodedImages:
    """The resized pixels, thumbnails and content digests of a sequence of records.

    The name of the cache entry is a hash of every image's cache key, so changing, adding or removing a file creates
    a new entry. If the pixels exceed `limit_gb` or half the free disk space, only the other data is cached, and
    images are decoded again on every read.

    Args:
        records: The records to decode.
        preprocessing: Determines how the images are resized.
        limit_gb: The size limit of the image cache, in gigabytes.

    Attributes:
        digests: The content digest of each record, or None if its image cannot be decoded.
        unreadable: The name of each record that cannot be decoded, with the reason.
        sizes: The (height, width) of each image, after EXIF orientation and before resizing.
        image_shape: The (height, width, 3) of every resized image.
        streamed: Whether images are decoded on every read.
    """

    def __init__(self, records: Sequence[Record], preprocessing: Preprocessing, limit_gb: float) -> None:
        self._records = records
        self._preprocessing = preprocessing
        self.image_shape = (*preprocessing.decoded_size, 3)
        pixels_shape = (len(records), *self.image_shape)
        entry_bytes = math.prod(pixels_shape) + len(records) * THUMBNAIL_BYTES
        limit_bytes = int(limit_gb * 1e9)

        self._lease = IMAGE_CACHE.acquire(self._compute_cache_key(), limit_bytes)
        entry = self._lease.path
        self.streamed = not entry.exists() and entry_bytes > min(limit_bytes, shutil.disk_usage(entry.parent).free // 2)
        if self.streamed:
            logger.info(
                f"The decoded images ({entry_bytes / 1e9:.1f} GB) exceed the cache limit ({limit_gb:g} GB) or half the "
                "free disk space, so they are streamed from their files."
            )
            self._lease = IMAGE_CACHE.acquire(f"{entry.name}-streamed", limit_bytes)
        IMAGE_CACHE.evict(reserved_bytes=0 if self.streamed or entry.exists() else entry_bytes)
        entry = self._lease.create_directory_once(self._write_entry)

        index = read_json(entry / _INDEX_FILE)
        self.digests: list[str | None] = index["digests"]
        self.unreadable: list[str] = index["unreadable"]
        self.sizes: list[Size] = index["sizes"]
        self._thumbnails = np.memmap(entry / _THUMBNAILS_FILE, np.uint8, "r", shape=(len(records), THUMBNAIL_BYTES))
        self._pixels = None if self.streamed else np.memmap(entry / _PIXELS_FILE, np.uint8, "r", shape=pixels_shape)

    def read_images(self, rows: np.ndarray) -> np.ndarray:
        """Read resized images.

        Args:
            rows: Indices of records.

        Returns:
            A uint8 array of shape `[len(rows), height, width, 3]`.
        """
        if self._pixels is not None:
            return np.asarray(self._pixels).take(rows, axis=0)
        records = (self._records[row] for row in rows)
        return np.stack(
            [resize(decode_image(record.name, record.image_source), self._preprocessing) for record in records]
        )

    def make_batch(self, rows: np.ndarray, images: np.ndarray) -> dict[str, np.ndarray]:
        """Build a batch from images that have been read.

        Args:
            rows: Indices of records.
            images: The images of those records.

        Returns:
            A dict in the format of `make_image_batch`.
        """
        return make_image_batch(images, [self.sizes[row] for row in rows], self._preprocessing)

    def read_thumbnails(self, rows: np.ndarray) -> np.ndarray:
        """Read the results of `compute_thumbnail`.

        Args:
            rows: Indices of records.

        Returns:
            A uint8 array of shape `[len(rows), THUMBNAIL_BYTES]`.
        """
        return np.asarray(self._thumbnails).take(rows, axis=0)

    def _compute_cache_key(self) -> str:
        """Hash the decoding parameters, and the name and cache key of every record."""
        preprocessing = self._preprocessing
        crop: str | Size | None = None
        if preprocessing.letterbox:
            crop = "letterbox"
        elif preprocessing.keep_aspect:
            crop = preprocessing.size
        parameters = (_VERSION, PIL.__version__, preprocessing.decoded_size, preprocessing.interpolation, crop)
        key = hashlib.sha256(repr(parameters).encode())
        if preprocessing.denoise:
            from vcjax.data.augment import denoise

            key.update(f"denoised by {denoise.VERSION}".encode())
        for record in self._records:
            key.update(ascii((record.name, record.image_source.get_cache_key())).encode())
        return key.hexdigest()[:32]

    def _decode_chunk(self, records: Sequence[Record]) -> tuple[np.ndarray, np.ndarray, dict[str, list]]:
        """Return the pixels, thumbnails and index fields of `records`. An unreadable image's rows are zero."""
        pixels = np.zeros((0 if self.streamed else len(records), *self.image_shape), np.uint8)
        thumbnails = np.zeros((len(records), THUMBNAIL_BYTES), np.uint8)
        index: dict[str, list] = {"digests": [None] * len(records), "sizes": [None] * len(records), "unreadable": []}
        for row, record in enumerate(records):
            try:
                image = decode_image(record.name, record.image_source)
            except UnreadableImageError as error:
                index["unreadable"].append(str(error))
                continue
            index["digests"][row] = compute_content_digest(image)
            index["sizes"][row] = (image.height, image.width)
            thumbnails[row] = compute_thumbnail(image)
            if not self.streamed:
                pixels[row] = resize(image, self._preprocessing)
        return pixels, thumbnails, index

    def _write_entry(self, entry: Path) -> None:
        """Decode all records, and write the cache files to the directory `entry`."""
        index: dict[str, list] = {"digests": [], "sizes": [], "unreadable": []}
        # No memory map is used for writing, because a full disk would then kill the process with SIGBUS.
        with (
            (entry / _PIXELS_FILE).open("wb") as pixels_file,
            (entry / _THUMBNAILS_FILE).open("wb") as thumbnails_file,
            show_progress("Decoding", len(self._records)) as progress,
            prefetch(split_into_chunks(self._records, _CHUNK_SIZE), self._decode_chunk) as chunks,
        ):
            for pixels, thumbnails, chunk_index in chunks:
                pixels_file.write(pixels.data)
                thumbnails_file.write(thumbnails.data)
                for key, values in chunk_index.items():
                    index[key] += values
                progress.advance(len(chunk_index["digests"]))
            fsync_file(pixels_file)
            fsync_file(thumbnails_file)
        write_json(entry / _INDEX_FILE, index, indent=None)
