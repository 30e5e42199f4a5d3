"""Reader for one directory per class or identity, optionally inside one directory per split."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from vcjax.console import get_logger
from vcjax.data.decode import ImageFile
from vcjax.data.listing import (
    FileKind,
    classify_file,
    list_images,
    list_subdirectories,
    normalize_unicode,
    walk_files,
    walk_images,
)
from vcjax.data.readers.annotations import UNSUPPORTED_MEDIA_WARNING
from vcjax.data.readers.split_names import find_split_names, parse_split_name
from vcjax.data.records import GALLERY, QUERY, Dataset, Record, parse_split_and_evaluation_sets
from vcjax.errors import VcjaxError, format_truncated_list, format_warning_lines

logger = get_logger(__name__)

GENERIC_LAYOUT = "folders"
"""The `Dataset.layout` of class directories that are not a known public dataset."""

_IMAGE_DIRECTORY_PATTERN = re.compile(r"(jpeg)?images?|imgs?", re.IGNORECASE)
_AMBIGUOUS_SPLIT_NAMES = ("train", "valid")  # These are also plausible class names.


class _ClassParent(NamedTuple):
    """A directory of class directories, with the split and the evaluation sets of its images."""

    directory: Path
    split: str | None = None
    evaluation_sets: tuple[str, ...] = ()


class _LabeledImage(NamedTuple):
    path: Path
    class_name: str
    split: str | None
    evaluation_sets: tuple[str, ...]


def read_dataset(root: Path, *, excluded_classes: tuple[str, ...] = ()) -> Dataset:
    """Read images whose labels are their directory names.

    Args:
        root: A directory with `CLASS/image.jpg`, `SPLIT/CLASS/image.jpg` or `CLASS/SPLIT/image.jpg`.
        excluded_classes: The names of class directories to skip.

    Returns:
        The dataset, with classes in sorted order. Its task is `reid` if it has query and gallery directories.

    Raises:
        VcjaxError: If there are no labeled images, or classes cannot be distinguished from splits.
    """
    images, unsupported_files = _find_labeled_images(root, excluded_classes)
    warnings = {UNSUPPORTED_MEDIA_WARNING: unsupported_files} if unsupported_files else {}
    for line in format_warning_lines(warnings):
        logger.warning(line)
    if not images:
        raise VcjaxError(
            f"{root} contains no labeled images. Expected CLASS/image.jpg, train/CLASS/image.jpg, "
            "Pascal VOC, YOLO or COCO annotations, a manifest.csv of path and label or identity, "
            "or the files of a supported public dataset."
        )
    classes = sorted({image.class_name for image in images})
    _validate_class_names(classes, root)
    labels = {name: label for label, name in enumerate(classes)}
    records = [
        Record(path.relative_to(root).as_posix(), ImageFile(path), labels[name], split, evaluation_sets=evaluation_sets)
        for path, name, split, evaluation_sets in images
    ]
    task = "reid" if any(record.evaluation_sets for record in records) else None
    return Dataset(_infer_layout(classes), records, classes, task=task, warnings=warnings)


def _find_labeled_images(root: Path, excluded_classes: tuple[str, ...]) -> tuple[list[_LabeledImage], list[str]]:
    """Return the images in the class directories, and the relative paths of the unsupported media files there."""
    images, unsupported_files = [], []
    for parent, split, evaluation_sets in _find_class_parents(root):
        if unlabeled_images := list_images(parent):
            logger.warning(f"Skipped {len(unlabeled_images)} images in {parent} that are not in a class directory.")
        directories = [directory for directory in list_subdirectories(parent) if directory.name not in excluded_classes]
        inner_splits = {} if split else _find_splits_within_classes(directories)
        for directory in directories:
            class_name = normalize_unicode(directory.name)
            for path in walk_files(directory):
                file_kind = classify_file(path)
                if file_kind is FileKind.IMAGE:
                    inner_split = inner_splits.get(path.parts[len(directory.parts)])
                    images.append(_LabeledImage(path, class_name, split or inner_split, evaluation_sets))
                elif file_kind is FileKind.UNSUPPORTED_MEDIA:
                    unsupported_files.append(path.relative_to(root).as_posix())
    return images, unsupported_files


def _infer_layout(classes: list[str]) -> str:
    """Return the layout name, identifying MIO-TCD and Stanford Cars by class names that are unique to them."""
    names = {name.replace("_", " ") for name in classes}
    if {"articulated truck", "non-motorized vehicle"} <= names:
        return "mio_tcd"
    return "stanford_cars" if "AM General Hummer SUV 2000" in names else GENERIC_LAYOUT


def _validate_class_names(classes: list[str], root: Path) -> None:
    """Raise `VcjaxError` if any of `classes` is the name of a split or of a generic image directory."""
    splits = find_split_names(classes)
    has_several_splits = len(set(splits.values())) > 1
    invalid_names = [name for name in splits if has_several_splits or name.lower() not in _AMBIGUOUS_SPLIT_NAMES]
    if len(classes) > 1:
        invalid_names += [name for name in classes if _IMAGE_DIRECTORY_PATTERN.fullmatch(name)]
    if invalid_names:
        raise VcjaxError(
            f"{root} has directories at the class level whose names are not class names: "
            f"{format_truncated_list(invalid_names)}. "
            "Use CLASS/image.jpg or SPLIT/CLASS/image.jpg, or list the images in a manifest."
        )


def _list_image_directories(parent: Path) -> list[Path]:
    """Return the subdirectories of `parent` that contain an image at any depth."""
    return [directory for directory in list_subdirectories(parent) if next(walk_images(directory), None)]


def _skip_wrappers(directory: Path) -> Path:
    """Descend through `seg_train/seg_train` and `train/images/CLASS` to the parent of the class directories."""
    while len(children := _list_image_directories(directory)) == 1 and not children[0].is_symlink():
        child = children[0]
        is_container = _IMAGE_DIRECTORY_PATTERN.fullmatch(child.name) and _list_image_directories(child)
        is_repeated_split = child.name == directory.name and parse_split_name(directory.name)
        if not is_container and not is_repeated_split:
            break
        directory = child
    return directory


def _find_class_parents(root: Path) -> list[_ClassParent]:
    """Return the split directories of `root`, or `root` itself if it directly contains the class directories."""
    root = _skip_wrappers(root)
    candidates = _assign_splits(_list_image_directories(root))
    # A `train` directory with images but no subdirectories is a class: the rail vehicle.
    if not any(candidate.split and list_subdirectories(candidate.directory) for candidate in candidates):
        if candidates and all(candidate.split for candidate in candidates):
            raise VcjaxError(
                f"The split directories of {root} contain no class directories, so the images have no labels."
            )
        return [_ClassParent(root)]
    if ambiguous_names := [candidate.directory.name for candidate in candidates if not candidate.split]:
        raise VcjaxError(
            f"{root} has split directories and also {format_truncated_list(ambiguous_names)}, which could be classes "
            "or splits. Move them into train, val or test, or out of the dataset."
        )
    return [candidate._replace(directory=_skip_wrappers(candidate.directory)) for candidate in candidates]


def _assign_splits(directories: list[Path]) -> list[_ClassParent]:
    """Pair each of the sibling `directories` with the split and the evaluation sets that its name denotes, if any."""
    retrieval_directories = [
        path for path in directories if path.name.lower() in (QUERY, GALLERY) and list_subdirectories(path)
    ]
    splits = find_split_names(path.name for path in directories if path not in retrieval_directories)
    parents = {path: _ClassParent(path, splits.get(path.name)) for path in directories}
    retrieval_names = {path.name.lower() for path in retrieval_directories}
    has_test_split = any(parents[path].split == "test" and list_subdirectories(path) for path in directories)
    if QUERY in retrieval_names and (GALLERY in retrieval_names or has_test_split):
        for path in retrieval_directories:
            parents[path] = _ClassParent(path, *parse_split_and_evaluation_sets(path.name))
    return list(parents.values())


def _find_splits_within_classes(class_directories: Iterable[Path]) -> dict[str, str]:
    """Return the split of each directory name in the layout `CLASS/SPLIT/image.jpg`, or `{}` for other layouts."""
    children_by_class = {directory: list_subdirectories(directory) for directory in class_directories}
    splits = find_split_names(child.name for children in children_by_class.values() for child in children)
    if len(set(splits.values())) < 2:
        return {}
    for directory, children in children_by_class.items():
        names = [inner.name for child in children if child.name in splits for inner in list_subdirectories(child)]
        if len(set(names)) < len(names):
            raise VcjaxError(
                f"{directory} contains split and class directories, so it is a dataset and not a class. "
                "Pass that directory as DATA."
            )
    return splits
