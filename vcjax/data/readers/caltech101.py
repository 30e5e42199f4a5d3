"""Reader for Caltech-101: the class directories in `101_ObjectCategories`."""

import dataclasses
from pathlib import Path

from vcjax.data.readers import class_directories
from vcjax.data.readers.archives import extract_archive
from vcjax.data.records import Dataset

_CLASS_ROOT = "101_ObjectCategories"
_ARCHIVE = f"{_CLASS_ROOT}.tar.gz"


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` is `101_ObjectCategories`, or contains it as a directory or an archive."""
    return directory.name == _CLASS_ROOT or (directory / _CLASS_ROOT).is_dir() or (directory / _ARCHIVE).is_file()


def read_dataset(directory: Path) -> Dataset:
    """Read Caltech-101, extracting its archive if necessary.

    Args:
        directory: A directory for which `matches_layout` is true.

    Returns:
        The dataset without the background class, `BACKGROUND_Google`.
    """
    if directory.name == _CLASS_ROOT:
        class_root = directory
    elif (directory / _CLASS_ROOT).is_dir():
        class_root = directory / _CLASS_ROOT
    else:
        class_root = extract_archive(directory / _ARCHIVE) / _CLASS_ROOT
    dataset = class_directories.read_dataset(class_root, excluded_classes=("BACKGROUND_Google",))
    return dataclasses.replace(dataset, layout="caltech101")
