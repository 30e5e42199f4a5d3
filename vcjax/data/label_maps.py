"""Relabeling and subsampling of a dataset's records, without decoding images."""

import collections
import dataclasses
import hashlib
import heapq
import re

from vcjax.config.data import DataConfig
from vcjax.console import get_logger
from vcjax.data.records import Dataset, Record
from vcjax.errors import VcjaxError, format_truncated_list

logger = get_logger(__name__)

BODY_TYPES = ("Convertible", "Coupe", "SUV", "Sedan", "Sports Car")
# The DSICBAMNet paper has a class of sports cars, which Stanford Cars does not label.
_SPORTS_CARS = re.compile(
    r"(Aston Martin|Bugatti|Ferrari|Lamborghini|McLaren|Spyker|Chevrolet Corvette|Audi R8|Ford GT) "
)


def parse_body_type(class_name: str) -> str | None:
    """Extract the body type from the name of a car model.

    Args:
        class_name: A name such as `BMW X5 SUV 2007`. If it has several body types, the last one is used.

    Returns:
        One of `BODY_TYPES`, or None if the name has none.
    """
    class_name = class_name.replace("_", " ")
    if _SPORTS_CARS.match(class_name):
        return "Sports Car"
    if class_name in BODY_TYPES:
        return class_name
    return next((word for word in reversed(class_name.split()) if word in BODY_TYPES), None)


def apply_label_map(dataset: Dataset, config: DataConfig) -> Dataset:
    """Relabel a dataset according to `config.labels`.

    Args:
        dataset: The dataset with its original classes.
        config: The data configuration.

    Returns:
        `dataset` itself for `own`. For `body_types`, the records that have a body type, labeled with it.

    Raises:
        VcjaxError: If no record has a body type.
    """
    if config.labels == "own":
        return dataset
    body_types = [parse_body_type(name) for name in dataset.classes]
    classes = [name for name in BODY_TYPES if name in body_types]
    label_map = {label: classes.index(name) for label, name in enumerate(body_types) if name}
    records = [
        dataclasses.replace(record, label=label_map[record.label])
        for record in dataset.records
        if record.label in label_map
    ]
    if not records:
        raise VcjaxError(
            "data.labels=body_types requires class names such as 'BMW X5 SUV 2007'; "
            f"{dataset.source} has {format_truncated_list(dataset.classes)}."
        )
    dropped_count = len(dataset.records) - len(records)
    if dropped_count:
        logger.warning(f"Left out {dropped_count:,} images whose body type is none of {', '.join(BODY_TYPES)}.")
    return dataclasses.replace(dataset, records=records, classes=classes)


def subsample_per_class(dataset: Dataset, config: DataConfig) -> Dataset:
    """Keep at most `config.per_class` records of each class.

    Args:
        dataset: The dataset to subsample.
        config: The data configuration. The selection depends only on its `split_seed` and the records' names.

    Returns:
        The dataset with the selected records in their original order, or `dataset` if `config.per_class` is None.
    """
    if config.per_class is None:
        return dataset

    def hash_record(record: Record) -> bytes:
        return hashlib.sha256(ascii((config.split_seed, record.name)).encode()).digest()

    by_class = collections.defaultdict(list)
    for record in dataset.records:
        by_class[record.label].append(record)
    selected_names = {
        record.name
        for class_records in by_class.values()
        for record in heapq.nsmallest(config.per_class, class_records, key=hash_record)
    }
    return dataclasses.replace(dataset, records=[record for record in dataset.records if record.name in selected_names])


def assign_identity_labels(dataset: Dataset) -> Dataset:
    """Relabel a dataset with one class per identity.

    Args:
        dataset: The dataset. A record without an identity uses its class name as the identity.

    Returns:
        The dataset whose classes are the sorted identities, and whose records all have `identity` set.
    """
    names = [record.identity or dataset.classes[record.label] for record in dataset.records]
    labels = {name: label for label, name in enumerate(sorted(set(names)))}
    pairs = zip(dataset.records, names, strict=True)
    records = [dataclasses.replace(record, label=labels[name], identity=name) for record, name in pairs]
    return dataclasses.replace(dataset, records=records, classes=list(labels))
