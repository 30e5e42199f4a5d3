"""Evaluate near-duplicate detection on a dataset: its recall on edited copies, and its matches among the originals."""

import argparse
import io
import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from vcjax.config.schema import RuntimeConfig
from vcjax.data.cache import METADATA_ONLY_PREPROCESSING
from vcjax.data.dataset import DecodedDataset
from vcjax.data.duplicates import Signatures
from vcjax.data.registration import compute_thumbnail
from vcjax.data.sources.registry import open_dataset

_COPIES_PER_EDIT = 100
Edit = Callable[[Image.Image, np.random.Generator], Image.Image]
"""Turns an image into a near-duplicate."""


def recompress(image: Image.Image, quality: int) -> Image.Image:
    """Return `image` after a JPEG round trip at `quality`."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


def make_crop(fraction: float) -> Edit:
    """Return an edit that keeps `fraction` of each side, at a random position."""

    def crop(image: Image.Image, rng: np.random.Generator) -> Image.Image:
        top_left = rng.uniform(0, 1 - fraction, 2)
        box = np.concatenate([top_left, top_left + fraction]) * np.tile(image.size, 2)
        return image.crop(tuple(box.tolist()))

    return crop


def make_shift(fraction: float) -> Edit:
    """Return an edit that moves the image diagonally by `fraction` of each side, and pads it with black."""

    def shift(image: Image.Image, rng: np.random.Generator) -> Image.Image:
        offset = rng.choice([-1, 1], 2) * fraction * image.size
        return image.rotate(0, translate=tuple(offset.tolist()))

    return shift


EDITS: dict[str, Edit] = {
    "jpeg_30": lambda image, _: recompress(image, 30),
    "mirror": lambda image, _: ImageOps.mirror(image),
    "shift_3": make_shift(0.033),
    "shift_8": make_shift(0.08),
    "crop_90": make_crop(0.9),
    "crop_80": make_crop(0.8),
    "crop_70": make_crop(0.7),
}


def evaluate_detection(dataset: DecodedDataset) -> dict[str, Any]:
    """Add 100 copies of random images for each of the `EDITS`, and search for near-duplicates.

    Args:
        dataset: The original images.

    Returns:
        The image `count`, the search time in `seconds`, the `recall` of each edit, and the names in each detected set
        of originals (`sets`).
    """
    records = dataset.records
    original_count = len(records)
    rng = np.random.default_rng(0)
    source_indices = rng.choice(original_count, (len(EDITS), _COPIES_PER_EDIT), replace=False)
    thumbnails = [
        compute_thumbnail(recompress(edit(records[index].image_source.open(), rng), quality=85))
        for edit, indices in zip(EDITS.values(), source_indices.tolist(), strict=True)
        for index in indices
    ]
    copy_signatures = Signatures([f"copy {index}" for index in range(len(thumbnails))], np.stack(thumbnails))

    start_time = time.perf_counter()
    duplicate_sets = Signatures.concatenate([dataset.read_signatures(), copy_signatures]).find_near_duplicates()
    seconds = time.perf_counter() - start_time

    set_ids = np.arange(original_count + len(thumbnails))
    for indices in duplicate_sets:
        set_ids[indices] = indices[0]
    is_detected = set_ids[source_indices] == set_ids[original_count:].reshape(source_indices.shape)
    name_sets = [[records[index].name for index in indices if index < original_count] for indices in duplicate_sets]
    return {
        "count": original_count,
        "seconds": round(seconds, 1),
        "recall": dict(zip(EDITS, is_detected.mean(axis=1), strict=True)),
        "sets": [names for names in name_sets if len(names) > 1],
    }


def main() -> None:
    """Evaluate the dataset that the command line names, and print the results as JSON."""
    parser = argparse.ArgumentParser(prog="python -m experiments.duplicates", description=__doc__)
    parser.add_argument("data", metavar="DATA", help="a dataset, as for `vcjax train`")
    records = open_dataset(parser.parse_args().data).records
    dataset = DecodedDataset.load(records, METADATA_ONLY_PREPROCESSING, RuntimeConfig().cache_gb)
    print(json.dumps(evaluate_detection(dataset)))


if __name__ == "__main__":
    main()
