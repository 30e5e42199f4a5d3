"""Detection of the bounding box format of a dataset.

The module of each format defines `find_annotation_files(tree)`, which returns an empty list if the format is absent,
and `read_dataset(tree, files)`.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from vcjax.data.readers.boxes import coco, voc, yolo, yolo_yaml
from vcjax.data.readers.boxes.tree import FileTree, get_class_directory, get_stem
from vcjax.data.records import Dataset


class FormatMatch(NamedTuple):
    """A bounding box format that was detected in a dataset.

    Attributes:
        read_dataset: Reads the dataset in this format.
        has_class_directories: Whether the images can also be read as class directories.
        is_mostly_annotated: Whether more than half of the images have an annotation file. Always true for COCO.
        files: The annotation files.
    """

    read_dataset: Callable[[], Dataset]
    has_class_directories: bool
    is_mostly_annotated: bool
    files: list[Path]


def detect_format(tree: FileTree) -> FormatMatch | None:
    """Detect the format of a dataset's bounding box annotations.

    Args:
        tree: The dataset's files.

    Returns:
        The first format that has annotation files in `tree`, or `None`.
    """
    # A YOLO YAML file is the strongest evidence of a format, and text files without one are the weakest.
    readers = (yolo, coco, voc) if yolo_yaml.find_config_files(tree) else (coco, voc, yolo)
    for reader in readers:
        if files := reader.find_annotation_files(tree):
            return FormatMatch(
                read_dataset=functools.partial(reader.read_dataset, tree, files),
                has_class_directories=_has_class_directories(tree),
                is_mostly_annotated=reader is coco or _is_mostly_annotated(tree, files),
                files=files,
            )
    return None


def _has_class_directories(tree: FileTree) -> bool:
    split_names = tree.find_split_names()
    class_names = {get_class_directory(image.relative_to(tree.root), split_names) for image in tree.images}
    return len(class_names - {None}) > 1


def _is_mostly_annotated(tree: FileTree, files: list[Path]) -> bool:
    annotation_stems = set(map(get_stem, files))
    return 2 * sum(get_stem(image) in annotation_stems for image in tree.images) > len(tree.images)
