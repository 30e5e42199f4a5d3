"""The contact sheet of a dataset: sample images of its classes and of its duplicates."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vcjax.data.dataset import DecodedDataset
from vcjax.data.decode import decode_image
from vcjax.data.records import Dataset, Record
from vcjax.visualization.boxes import draw_boxes, get_ground_truth_rows
from vcjax.visualization.figures import truncate_label
from vcjax.visualization.tiles import MAX_CAPTION_LENGTH, TILE_SIZE, Tile, draw_tiles, make_thumbnail

_MAX_CLASSES = 20
_MAX_COLUMNS = 8
_MAX_DUPLICATE_SETS = 4


def draw_contact_sheet(
    examples: DecodedDataset, dataset: Dataset, duplicates: dict[str, list[dict[str, Any]]], path: Path
) -> Path:
    """Write a row of random images for each of the largest classes, then a row for each of the first duplicate sets.

    Args:
        examples: The readable images of `dataset`.
        dataset: Gives the class names and the title.
        duplicates: The exact and the near duplicate sets, each by descending severity.
        path: The PNG file.

    Returns:
        `path`.
    """
    records_by_label = _group_shuffled_records(examples.records)
    rows = _make_class_rows(records_by_label, dataset.classes)
    rows += _make_duplicate_rows(examples.records, duplicates, dataset.classes)
    title = Path(dataset.source).name
    if len(records_by_label) > _MAX_CLASSES:
        title += f", the {_MAX_CLASSES} largest of {len(records_by_label):,} classes"
    draw_tiles(rows, title, path)
    return path


def _group_shuffled_records(records: Sequence[Record]) -> dict[int | None, list[Record]]:
    """Group `records` by each label that they have. Images without objects are under None."""
    records_by_label: dict[int | None, list[Record]] = collections.defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(records)).tolist():
        for label in records[index].labels or [None]:
            records_by_label[label].append(records[index])
    return records_by_label


def _make_class_rows(records_by_label: dict[int | None, list[Record]], classes: Sequence[str]) -> list[list[Tile]]:
    largest_labels = sorted(records_by_label, key=lambda label: -len(records_by_label[label]))[:_MAX_CLASSES]
    names = {label: "no object" if label is None else classes[label] for label in largest_labels}
    rows = []
    for label, name in sorted(names.items(), key=lambda item: item[1]):
        heading = truncate_label(name, MAX_CAPTION_LENGTH)
        rows.append([_make_tile(record, heading, classes, name) for record in records_by_label[label][:_MAX_COLUMNS]])
    return rows


def _make_duplicate_rows(
    records: Sequence[Record], duplicates: dict[str, list[dict[str, Any]]], classes: Sequence[str]
) -> list[list[Tile]]:
    records_by_name = {record.name: record for record in records}
    rows = []
    for match_type, duplicate_sets in duplicates.items():
        for duplicate_set in duplicate_sets[:_MAX_DUPLICATE_SETS]:
            row = []
            for name in duplicate_set["files"][:_MAX_COLUMNS]:
                record = records_by_name[name]
                tile = _make_tile(record, f"{match_type} duplicate, {record.split or 'no split'}", classes)
                row.append(tile._replace(is_correct=False))
            rows.append(row)
    return rows


def _make_tile(record: Record, heading: str, classes: Sequence[str], box_class: str | None = None) -> Tile:
    """Return the tile of `record`, with its boxes of the class `box_class`, or by default of all classes."""
    image = decode_image(record.name, record.image_source)
    if record.boxes:
        box_rows = get_ground_truth_rows(record, classes)
        box_rows = [row | {"text": ""} for row in box_rows if box_class in (None, row["label"])]
        image = draw_boxes(image, box_rows, classes, TILE_SIZE / max(image.size))
    return Tile(make_thumbnail(image), heading, record.name)
