"""Reader for COCO: JSON files with `images`, `annotations` and `categories`."""

import collections
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

from vcjax.data.listing import normalize_unicode
from vcjax.data.readers.annotations import (
    MAX_DATASET_FILE_BYTES,
    MAX_SIDECAR_FILE_BYTES,
    check_file_size,
    read_file_prefix,
)
from vcjax.data.readers.boxes import split_lists
from vcjax.data.readers.boxes.assembly import (
    INVALID_ANNOTATION_WARNING,
    MISSING_ANNOTATION_WARNING,
    MISSING_IMAGE_WARNING,
    Annotation,
    RawBox,
    Warnings,
    are_normalized,
    build_box_dataset,
)
from vcjax.data.readers.boxes.tree import (
    FileTree,
    get_distinctive_directories,
    get_stem,
    infer_split,
    match_annotations_to_images,
)
from vcjax.data.records import SPLITS, Dataset, get_canonical_split
from vcjax.errors import VcjaxError
from vcjax.files import read_json

PREDICTION_FILE_DESCRIPTION = "Boxes predicted by vcjax"
"""The description in a file written by `vcjax predict`. Such a file is read as labels only if it is passed as DATA."""


def find_annotation_files(tree: FileTree) -> list[Path]:
    """Find the COCO detection files of a dataset.

    Args:
        tree: The dataset's files.

    Returns:
        The JSON files with COCO's keys, except per-image sidecars, keypoint annotations and vcjax predictions.
    """
    files = tree.find_files_by_suffix(".json")
    if not files:
        return []
    image_stems = set(map(get_stem, tree.images))
    return [
        file
        for file in files
        if get_stem(file) not in image_stems
        and not file.name.startswith("person_keypoints")
        and not is_prediction_file(file)
        and _has_coco_keys(file)
    ]


def is_prediction_file(path: Path) -> bool:
    """Return whether the file at `path` is a COCO file written by `vcjax predict`."""
    with path.open("rb") as file:
        return PREDICTION_FILE_DESCRIPTION.encode() in file.read(200)


def read_file(path: Path) -> Dataset:
    """Read one COCO file.

    Args:
        path: The JSON file. Its images are searched for under its directory or, if that directory is named
            `annotations` or `labels`, under the parent of that directory.

    Returns:
        The detection dataset of the images that the file lists.

    Raises:
        VcjaxError: If the file is malformed, or no image has a valid annotation.
    """
    root = path.parent.parent if path.parent.name.lower() in ("annotations", "labels") else path.parent
    return read_dataset(FileTree.from_directories(root), [path], report_unlisted_images=False)


def read_dataset(tree: FileTree, files: list[Path], *, report_unlisted_images: bool = True) -> Dataset:
    """Read and merge COCO files.

    Args:
        tree: The dataset's files.
        files: The JSON files. An image that several files list is assigned the last of train, val and test.
        report_unlisted_images: Whether to warn about the images of `tree` that no file lists.

    Returns:
        The detection dataset.

    Raises:
        VcjaxError: If a file is malformed, two files have different boxes for one image, or no image has a valid
            annotation.
    """
    warnings = Warnings(list)
    classes = []
    annotations: dict[Path, Annotation] = {}
    splits: dict[Path, str | None] = {}
    relative_images = [image.relative_to(tree.root) for image in tree.images]
    split_names = tree.find_split_names()
    for file in sorted(files, key=lambda file: (None, *SPLITS).index(_infer_file_split(tree, file))):
        relative_name = tree.get_relative_name(file)
        file_classes, annotations_by_name = _parse_file(file, relative_name, warnings)
        classes += file_classes
        file_split = _infer_file_split(tree, file)
        # Prefix each `file_name` with the JSON file's directory and split, which disambiguate repeated stems.
        prefix = PurePath(relative_name).parent / (file_split or "")
        annotations_by_path = {
            prefix.joinpath(*(name.parts[1:] if name.anchor else name.parts)): annotation
            for name, annotation in annotations_by_name.items()
        }
        matches = _match_images(relative_images, annotations_by_path, len(prefix.parts))
        for path, annotation in annotations_by_path.items():
            if path not in matches:
                warnings[MISSING_IMAGE_WARNING].append(annotation.file)
                continue
            image = tree.root / matches[path]
            directory_split = infer_split(matches[path], split_names)
            previous = annotations.get(image)
            if previous and previous.boxes != annotation.boxes:
                is_current_match = directory_split == file_split
                is_previous_match = directory_split == splits[image]
                if directory_split is None or is_current_match == is_previous_match:
                    raise VcjaxError(
                        f"{previous.file} and {annotation.file} have different boxes for the same image. "
                        "Pass one of the JSON files as DATA."
                    )
                # One of the two annotates a missing image that has the same name in another split.
                warnings[MISSING_IMAGE_WARNING].append(previous.file if is_current_match else annotation.file)
                if not is_current_match:
                    continue
            annotations[image] = annotation
            splits[image] = file_split or directory_split
    if report_unlisted_images:
        unlisted_images = [image for image in tree.images if image not in annotations]
        warnings[MISSING_ANNOTATION_WARNING] += map(tree.get_relative_name, unlisted_images)
    splits = split_lists.apply_split_lists(splits, split_lists.find_split_lists(tree), warnings)
    return build_box_dataset("coco", tree, annotations, splits, classes, warnings)


def _has_coco_keys(file: Path) -> bool:
    size = file.stat().st_size
    if size > MAX_DATASET_FILE_BYTES:  # Search only a prefix. Parsing will report the size.
        return bool(re.search(rb'"(images|annotations|categories)"', read_file_prefix(file, MAX_SIDECAR_FILE_BYTES)))
    content = read_file_prefix(file, size)
    return all(key in content for key in (b'"images"', b'"categories"', b'"bbox"'))


def _match_images(
    images: Collection[PurePath], paths: Collection[PurePath], prefix_length: int
) -> dict[PurePath, PurePath]:
    """Return the image for each of `paths`, which consist of `prefix_length` components and a `file_name`.

    A `file_name` in an existing directory, such as a sequence's, matches only images in a directory of that name.
    """
    images_by_directory, paths_by_directory = collections.defaultdict(list), collections.defaultdict(list)
    for image in images:
        images_by_directory[get_distinctive_directories(image)[-1:]].append(image)
    for path in paths:
        directory = get_distinctive_directories(PurePath(*path.parts[prefix_length:]))[-1:]
        paths_by_directory[directory if directory in images_by_directory else ()].append(path)
    remaining_paths = paths_by_directory.pop((), [])
    matches: dict[PurePath, PurePath] = {}
    for directory, directory_paths in paths_by_directory.items():
        matches |= match_annotations_to_images(images_by_directory[directory], directory_paths)
    matched_images = set(matches.values())
    remaining_images = [image for image in images if image not in matched_images]
    return matches | match_annotations_to_images(remaining_images, remaining_paths)


def _infer_file_split(tree: FileTree, file: Path) -> str | None:
    """Infer the split from a word of the file name, as in `instances_val2017.json`, or else from its directory."""
    for word in re.findall(r"[a-z]+", file.stem.lower()):
        if split := get_canonical_split(word):
            return split
    return infer_split(PurePath(tree.get_relative_name(file)))


def _parse_file(path: Path, display_name: str, warnings: Warnings) -> tuple[list[str], dict[PurePath, Annotation]]:
    """Return the class names of a COCO file, and its annotations by `file_name`."""
    try:
        content = read_json(check_file_size(path, MAX_DATASET_FILE_BYTES))
        names_by_id = _parse_categories(content["categories"])
        annotations = _parse_images(content, names_by_id, display_name, warnings)
        return _get_class_names(content, names_by_id), annotations
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise VcjaxError(f"{path} is not a COCO file of images, annotations and categories ({error!r}).") from None


def _parse_categories(categories: Any) -> dict[str, str]:
    if any(category["name"] in (None, "") for category in categories):
        raise ValueError("a category has no name")
    return {str(category["id"]): normalize_unicode(str(category["name"]).strip()) for category in categories}


def _parse_images(
    content: Any, names_by_id: Mapping[str, str], display_name: str, warnings: Warnings
) -> dict[PurePath, Annotation]:
    """Return the valid annotations by `file_name`, and add the invalid ones to `warnings`."""
    rows_by_image_id = collections.defaultdict(list)
    for row in content["annotations"]:
        rows_by_image_id[str(row["image_id"])].append(row)
    id_counts = collections.Counter(str(image["id"]) for image in content["images"])
    warnings[MISSING_IMAGE_WARNING] += [
        f"image {image_id} of {display_name}" for image_id in rows_by_image_id if image_id not in id_counts
    ]
    annotations: dict[PurePath, Annotation] = {}
    conflicts: dict[PurePath, str] = {}
    for image in content["images"]:
        image_id, path = str(image["id"]), PureWindowsPath(image["file_name"])
        location = f"{image['file_name']} in {display_name}"
        try:
            if id_counts[image_id] > 1:
                raise ValueError(f"several images have the id {image_id}")
            boxes = _parse_boxes(rows_by_image_id[image_id], names_by_id)
        except (LookupError, TypeError, ValueError) as error:
            warnings[INVALID_ANNOTATION_WARNING].append(f"{location} ({error!r})")
            continue
        declared_size = float(image.get("height") or 0), float(image.get("width") or 0)
        if annotations.setdefault(path, Annotation(location, boxes, declared_size)).boxes != boxes:
            conflicts[path] = f"{location} (several images have this file_name, with different boxes)"
    warnings[INVALID_ANNOTATION_WARNING] += conflicts.values()
    return {path: annotation for path, annotation in annotations.items() if path not in conflicts}


def _parse_boxes(rows: Sequence[Any], names_by_id: Mapping[str, str]) -> list[RawBox]:
    """Convert the `annotations` entries of one image to boxes."""
    boxes = []
    for row in rows:
        x, y, width, height = map(float, row["bbox"])
        is_crowd = any(row.get(key) in (1, "1") for key in ("iscrowd", "ignore"))
        class_name = names_by_id[str(row["category_id"])]
        boxes.append(RawBox(class_name, (x, y, x + width, y + height), "crowd" if is_crowd else "object"))
    if are_normalized([list(map(float, row["bbox"])) for row in rows]):
        raise ValueError("the bbox values are normalized, from 0 to 1; COCO requires x, y, width, height in pixels")
    return boxes


def _get_class_names(content: Any, names_by_id: Mapping[str, str]) -> list[str]:
    """Return the category names, except any supercategory without a box, such as the one that Roboflow adds."""
    used_ids = {str(row.get("category_id")) for row in content["annotations"]}
    supercategories = {
        category.get("supercategory")
        for category in content["categories"]
        if category.get("supercategory") != category["name"]
    }
    return [name for category_id, name in names_by_id.items() if category_id in used_ids or name not in supercategories]
