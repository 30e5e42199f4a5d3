"""Preparing a dataset for detection: class filtering, splitting, and the model's input size."""

import collections
import dataclasses
import statistics
from collections.abc import Sequence

from vcjax.config.data import DataConfig
from vcjax.console import get_logger
from vcjax.data.duplicates import Signatures
from vcjax.data.records import NO_LABEL, Dataset, Record
from vcjax.data.splits import Split, split_records
from vcjax.errors import VcjaxError, format_truncated_list
from vcjax.preprocessing import Size

logger = get_logger(__name__)

RDD_CLASSES = ("D00", "D10", "D20", "D40")


def filter_boxes(dataset: Dataset, config: DataConfig) -> Dataset:
    """Keep only the boxes of the classes that the detector learns.

    Args:
        dataset: A dataset with bounding boxes.
        config: `config.classes` names the classes to keep; by default all, or `RDD_CLASSES` for RDD2022.

    Returns:
        The dataset with re-indexed labels. Each image's label is its rarest class, by which a random split is
        stratified.

    Raises:
        VcjaxError: If `dataset` has no bounding boxes.
    """
    dataset = dataset.select_annotations(use_boxes=True)
    if not dataset.has_boxes:
        raise VcjaxError(f"{dataset.source} has no boxes. A detector needs Pascal VOC, YOLO or COCO annotations.")
    classes = list(dict.fromkeys(config.classes or (RDD_CLASSES if dataset.layout == "rdd2022" else dataset.classes)))
    class_indices = {name: index for index, name in enumerate(classes)}
    label_map = {label: class_indices[name] for label, name in enumerate(dataset.classes) if name in class_indices}
    box_counts = collections.Counter(box.label for record in dataset.records for box in record.boxes)
    excluded = [
        f"{count:,} {dataset.classes[label]}" for label, count in box_counts.most_common() if label not in label_map
    ]
    if excluded:
        logger.warning(
            f"Left out the boxes of classes other than {format_truncated_list(classes)}: "
            f"{format_truncated_list(excluded, 20)}."
        )

    def filter_record(record: Record) -> Record:
        boxes = [box for box in record.boxes if box.label in label_map]
        if not boxes:
            return dataclasses.replace(record, label=NO_LABEL, boxes=())
        rarest_box = min(boxes, key=lambda box: (box_counts[box.label], dataset.classes[box.label]))
        relabeled_boxes = tuple(box._replace(label=label_map[box.label]) for box in boxes)
        return dataclasses.replace(record, label=label_map[rarest_box.label], boxes=relabeled_boxes)

    return dataclasses.replace(dataset, records=list(map(filter_record, dataset.records)), classes=classes)


def split_detection_records(records: Sequence[Record], signatures: Signatures, config: DataConfig) -> Split:
    """Split `records` as `split_records` does, and check that detection can use the result.

    Raises:
        VcjaxError: If a class in `config.classes` has no box, or a split has images but no box to detect.
    """
    labels = {box.label for record in records for box in record.boxes}
    missing_classes = [name for label, name in enumerate(dict.fromkeys(config.classes or ())) if label not in labels]
    if missing_classes:
        raise VcjaxError(f"data.classes names {format_truncated_list(missing_classes)}, which no box has.")
    split = split_records(records, signatures, config)
    for name, indices in split.items():
        if indices and not any(box.kind == "object" for index in indices for box in records[index].boxes):
            raise VcjaxError(f"None of the {len(indices):,} images of the {name} split has a box.")
    return split


def compute_input_size(records: Sequence[Record], longer_side: int) -> Size:
    """Return the (height, width) with the median aspect ratio of `records`, which minimizes letterbox padding."""
    ratio = statistics.median_low([record.size[0] / record.size[1] for record in records if record.size] or [1])
    return max(1, round(longer_side * min(ratio, 1))), max(1, round(longer_side / max(ratio, 1)))
