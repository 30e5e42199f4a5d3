"""Dataset statistics and validation, on the records that training would read."""

import collections
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vcjax.config.data import DataConfig
from vcjax.config.schema import RuntimeConfig
from vcjax.config.task_specs import DEFAULT_TASK_ID
from vcjax.data import validation
from vcjax.data.cache import METADATA_ONLY_PREPROCESSING, DecodedImages
from vcjax.data.cache_directory import CacheDirectory
from vcjax.data.dataset import DecodedDataset, has_too_many_unreadable_images
from vcjax.data.records import SPLITS, Dataset, Record
from vcjax.data.sources.registry import open_dataset
from vcjax.errors import VcjaxError
from vcjax.files import PathLike
from vcjax.preprocessing import Size
from vcjax.tasks.registry import get_task_class

_SHEET_CACHE = CacheDirectory("sheets", r"[0-9a-f]{12}\.png")
_SHEET_CACHE_LIMIT_BYTES = 200 * 10**6


def check(data: PathLike, sheet: PathLike | None = None) -> dict[str, Any]:
    """Decode every image of a dataset, count its labels, and find unreadable files and duplicates.

    Args:
        data: The dataset, as for `fit`.
        sheet: The PNG file for the contact sheet; by default a file in the cache directory.

    Returns:
        The object that `vcjax check --json` prints.
    """
    from vcjax.visualization.figures import is_vcjax_figure  # slow to import

    if sheet and Path(sheet).exists() and not is_vcjax_figure(Path(sheet)):
        raise VcjaxError(f"The contact sheet would replace {sheet}. Choose another file.")
    raw_dataset = open_dataset(data)
    task_id = raw_dataset.task or DEFAULT_TASK_ID
    dataset = get_task_class(task_id).prepare_labels(raw_dataset, DataConfig())
    decoded = DecodedImages(dataset.records, METADATA_ONLY_PREPROCESSING, RuntimeConfig().cache_gb)
    examples = DecodedDataset.from_readable(dataset.records, decoded)
    duplicates = validation.find_duplicate_sets(examples.records, examples.read_signatures(), dataset.classes)
    counts = _count_labels(dataset)
    return {
        "source": dataset.source,
        "layout": dataset.layout,
        "task": task_id,
        **counts,
        "boxes_left_out": _count_images_and_boxes(raw_dataset.records)["boxes"] - counts["boxes"],
        "sizes": _summarize_sizes([decoded.sizes[row] for row in examples.rows]),
        "unreadable": decoded.unreadable,
        "too_many_unreadable": has_too_many_unreadable_images(decoded),
        "duplicates": duplicates,
        "notes": dict(dataset.warnings) | validation.collect_warnings(dataset.records, dataset.classes),
        "sheet": str(_write_sheet(examples, dataset, duplicates, sheet)) if len(examples) else None,
    }


def _write_sheet(
    examples: DecodedDataset, dataset: Dataset, duplicates: dict[str, Any], sheet: PathLike | None
) -> Path:
    """Write the contact sheet to `sheet`, or to the cache if that is None, and return its path."""
    from vcjax.visualization.dataset import draw_contact_sheet  # slow to import

    if sheet:
        return draw_contact_sheet(examples, dataset, duplicates, Path(sheet))
    source_digest = hashlib.sha256(ascii(dataset.source).encode()).hexdigest()
    with _SHEET_CACHE.acquire(f"{source_digest[:12]}.png") as path:
        draw_contact_sheet(examples, dataset, duplicates, path)
        _SHEET_CACHE.evict(_SHEET_CACHE_LIMIT_BYTES)
    return path


def _count_images_and_boxes(records: Sequence[Record]) -> dict[str, int]:
    return {"count": len(records), "boxes": sum(len(record.boxes) for record in records)}


def _count_labels(dataset: Dataset) -> dict[str, Any]:
    """Count the images and boxes in total, by split and by class."""
    records = dataset.records
    image_counts = collections.Counter((label, record.split) for record in records for label in record.labels)
    box_counts = collections.Counter(box.label for record in records for box in record.boxes)
    split_counts = {
        split: _count_images_and_boxes(split_records)
        for split in SPLITS
        if (split_records := [record for record in records if record.split == split])
    }
    class_counts: dict[str, dict[str, Any]] = {}
    for label, name in enumerate(dataset.classes):
        image_count = sum(image_counts[label, split] for split in (*SPLITS, None))
        class_counts[name] = {"count": image_count, "boxes": box_counts[label]}
        if split_counts:
            class_counts[name]["splits"] = {split: image_counts[label, split] for split in split_counts}
    return {
        **_count_images_and_boxes(records),
        "without_objects": sum(bool(record.size and not record.boxes) for record in records),
        "splits": split_counts,
        "classes": class_counts,
    }


def _summarize_sizes(sizes: Sequence[Size]) -> dict[str, dict[str, int]]:
    """Return the width and height of the smallest, the median and the largest image by area."""
    if not sizes:
        return {}
    by_area = sorted(sizes, key=lambda size: size[0] * size[1])
    selected = {"smallest": by_area[0], "median": by_area[(len(sizes) - 1) // 2], "largest": by_area[-1]}
    return {name: {"width": width, "height": height} for name, (height, width) in selected.items()}
