"""Detection of a dataset's layout, and dispatch to the reader for that layout."""

import dataclasses
import functools
from collections.abc import Collection
from pathlib import Path

from vcjax.data.listing import list_subdirectories
from vcjax.data.readers import (
    bit_vehicle,
    caltech101,
    cifar10,
    class_directories,
    flowers102,
    manifest,
    stanford_cars,
    unrecognized,
    vehicleid,
    veri776,
)
from vcjax.data.readers.archives import ARCHIVE_SUFFIXES, extract_archive
from vcjax.data.readers.boxes import coco, formats, yolo, yolo_yaml
from vcjax.data.readers.boxes.tree import FileTree
from vcjax.data.records import Dataset, get_canonical_split
from vcjax.errors import VcjaxError

# Each module defines `matches_layout(directory)` and `read_dataset(directory)`. The first match is used.
_DIRECTORY_READERS = (bit_vehicle, caltech101, cifar10, flowers102, stanford_cars, vehicleid, veri776, manifest)
_FILE_READERS = dict.fromkeys(manifest.SUFFIXES, manifest.read_file) | {
    ".yaml": yolo.read_file,
    ".yml": yolo.read_file,
    ".json": coco.read_file,
}


def read_path(path: Path) -> Dataset:
    """Read the dataset at `path`, detecting its layout from its files.

    Args:
        path: A directory, an archive, a manifest, a YOLO YAML file or a COCO JSON file.

    Returns:
        The dataset. If the files have both boxes and class directories, `alternate_reader` reads the other labels.

    Raises:
        VcjaxError: If the file type is unsupported, or the layout is unrecognized, ambiguous or invalid.
    """
    if path.is_dir():
        return _read_directory(path)
    if read_file := _FILE_READERS.get(path.suffix.lower()):
        return read_file(path)
    if not path.name.lower().endswith(ARCHIVE_SUFFIXES):
        suffixes = ", ".join([*_FILE_READERS, *ARCHIVE_SUFFIXES])
        raise VcjaxError(f"{path} is neither a directory nor a file of a supported type ({suffixes}).")
    return _read_directory(extract_archive(path))


def _read_directory(root: Path) -> Dataset:
    """Read `root`, descending through wrapper directories, which have a single subdirectory."""
    directory = class_root = root
    visited = set()  # Guards against symbolic link cycles.
    while directory.resolve() not in visited:
        visited.add(directory.resolve())
        for reader in _DIRECTORY_READERS:
            if reader.matches_layout(directory):
                return reader.read_dataset(directory)
        children = list_subdirectories(directory)
        if children:
            class_root = directory
        if len(children) != 1 or get_canonical_split(children[0].name):
            break
        directory = children[0]

    tree = FileTree.from_directories(root)
    box_format = formats.detect_format(tree)
    if box_format is None:
        return _read_class_directories(class_root, tree)
    if not box_format.has_class_directories:
        return box_format.read_dataset()
    if box_format.is_mostly_annotated:
        read_classes = functools.partial(class_directories.read_dataset, class_root)
        return dataclasses.replace(box_format.read_dataset(), alternate_reader=read_classes)
    dataset = _read_class_directories(class_root, tree, set(box_format.files))
    return dataclasses.replace(dataset, alternate_reader=box_format.read_dataset)


def _read_class_directories(root: Path, tree: FileTree, box_files: Collection[Path] = ()) -> Dataset:
    """Read `root` as class directories, unless files of `tree` other than `box_files` may contain the labels."""
    unrecognized.reject_market_layout(tree)
    unread_files = unrecognized.find_annotation_files(tree, box_files)
    try:
        dataset = class_directories.read_dataset(root)
    except VcjaxError:
        if unread_files:
            raise VcjaxError(unrecognized.describe_annotation_files(tree, unread_files)) from None
        if config_files := yolo_yaml.find_config_files(tree):
            raise VcjaxError(
                f"{tree.root} has no images with YOLO label files. If the paths in {config_files[0]} are outside "
                "that directory, pass the YAML file itself as DATA."
            ) from None
        raise
    # MIO-TCD and Stanford Cars are exempt: their releases repeat the directory labels in CSV files.
    is_generic_layout = dataset.layout == class_directories.GENERIC_LAYOUT
    if is_generic_layout and not all(unrecognized.matches_directories(file, dataset) for file in unread_files):
        raise VcjaxError(unrecognized.describe_annotation_files(tree, unread_files))
    return dataset
