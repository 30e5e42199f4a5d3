"""Reader for YOLO: one text file per image, with rows of `class x y width height` in normalized coordinates."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath

from vcjax.data.listing import normalize_unicode
from vcjax.data.readers.annotations import MAX_SIDECAR_FILE_BYTES, check_file_size, read_file_prefix
from vcjax.data.readers.boxes import split_lists, yolo_rows, yolo_yaml
from vcjax.data.readers.boxes.assembly import (
    INVALID_ANNOTATION_WARNING,
    MISSING_ANNOTATION_WARNING,
    MISSING_IMAGE_WARNING,
    Annotation,
    Warnings,
    build_box_dataset,
)
from vcjax.data.readers.boxes.tree import FileTree, get_unquoted_stem, infer_split, match_annotations_to_images
from vcjax.data.readers.boxes.yolo_yaml import YoloConfig
from vcjax.data.readers.text import read_lines
from vcjax.data.records import SPLITS, Dataset
from vcjax.errors import VcjaxError, format_truncated_list

_ROW_PATTERN = re.compile(rb"\s*\d+(\.0*)?([ \t]+[-+\d.,eE]+){4}")
_CLASS_FILE_PATTERN = re.compile(r"(_?classes|labels|labelmap|(class_)?names)\.txt|.*\.(names|labels)", re.IGNORECASE)


def find_annotation_files(tree: FileTree) -> list[Path]:
    """Find the YOLO files of a dataset.

    Args:
        tree: The dataset's files.

    Returns:
        All the text files if any of them is the label file of an image, and otherwise an empty list.
    """
    files = tree.find_files_by_suffix(".txt")
    if not files:
        return []
    image_stems = set(map(get_unquoted_stem, tree.images))
    return files if any(get_unquoted_stem(file) in image_stems and _is_label_file(file) for file in files) else []


def read_dataset(tree: FileTree, files: list[Path]) -> Dataset:
    """Read a YOLO directory, using its YAML file if it has one. Nothing outside `tree.root` is read.

    Args:
        tree: The dataset's files.
        files: Unused, because the YAML file and the images determine the label files.

    Returns:
        The detection dataset.

    Raises:
        VcjaxError: If there are several YAML files, the YAML file or the rows are invalid or ambiguous, or no image
            has a valid annotation.
    """
    config_files = yolo_yaml.find_config_files(tree)
    if len(config_files) > 1:
        names = format_truncated_list([tree.get_relative_name(file) for file in config_files])
        raise VcjaxError(f"{tree.root} has several YAML files: {names}. Pass one of them as DATA.")
    config = yolo_yaml.read_config(config_files[0]) if config_files else None
    if config and config.entries:
        return _read_config_entries(config, tree.root)
    return _read_tree(tree, config)


def read_file(path: Path) -> Dataset:
    """Read the dataset that a YOLO YAML file describes.

    Args:
        path: The YAML file. If it has class names but no split paths, its directory is read.

    Returns:
        The detection dataset.

    Raises:
        VcjaxError: If the YAML file or the rows are invalid or ambiguous, or no image has a valid annotation.
    """
    config = yolo_yaml.read_config(path)
    if config.entries:
        return _read_config_entries(config, None)
    return _read_tree(FileTree.from_directories(path.parent), config)


def _read_tree(tree: FileTree, config: YoloConfig | None) -> Dataset:
    """Read all of `tree`, with splits from directory names and split lists."""
    warnings = Warnings(list)
    split_names = tree.find_split_names()
    splits = {image: infer_split(image.relative_to(tree.root), split_names) for image in tree.images}
    splits = split_lists.apply_split_lists(splits, split_lists.find_split_lists(tree), warnings)
    return _build_dataset(tree, splits, config, warnings)


def _read_config_entries(config: YoloConfig, root: Path | None) -> Dataset:
    """Read the split paths of `config`, and nothing outside `root` if that is given."""
    warnings = Warnings(list)
    entries = yolo_yaml.resolve_entries(config, root, warnings)
    tree = FileTree.from_directories(*(_get_data_directory(path, root, config.path.parent) for path, _ in entries))
    list_files = [(path, split) for path, split in entries if path.is_file()]
    splits: dict[Path, str | None] = dict(split_lists.read_listed_splits(list_files, tree.images, warnings))
    # The innermost directory takes precedence. A directory that is given for both train and val is train.
    for path, split in sorted(entries, key=lambda entry: (len(entry[0].parts), -SPLITS.index(entry[1]))):
        splits |= {image: split for image in tree.images if image.is_relative_to(path)}
    return _build_dataset(tree, splits, config, warnings)


def _get_data_directory(path: Path, root: Path | None, yaml_directory: Path) -> Path:
    """Return the directory that contains both the images of `path` and their labels.

    The labels are either in the same directory as the images, or in a sibling of the `images` directory.
    """
    if path.is_file():
        return path.parent
    for directory in (path, *path.parents[:2]):
        if directory.name.lower() != "images":
            continue
        if directory.parent.is_relative_to(root or yaml_directory):
            return directory.parent
        if root is None and not any(map(_is_label_file, path.glob("*.txt"))):
            return directory.parent
    return path


def _is_label_file(file: Path) -> bool:
    return bool(_ROW_PATTERN.match(read_file_prefix(file)))


def _read_class_names(tree: FileTree) -> dict[int, str] | None:
    """Return the class names by id from a file such as `classes.txt`, or `None` if there is no such file."""
    files_by_names = {
        tuple(normalize_unicode(line) for line in read_lines(file) if line): file
        for file in tree.other_files
        if _CLASS_FILE_PATTERN.fullmatch(file.name)
    }
    if len(files_by_names) > 1:
        raise VcjaxError(f"{' and '.join(map(str, files_by_names.values()))} list different classes.")
    return dict(enumerate(next(iter(files_by_names)))) if files_by_names else None


def _get_label_directory(image: PurePath) -> PurePath:
    """Return the conventional label directory of `image`: its directory with the last `images` replaced by `labels`."""
    parts = list(image.parent.parts)
    if "images" in parts:
        last_index = len(parts) - 1 - parts[::-1].index("images")
        parts[last_index] = "labels"
    return PurePath(*parts)


def _match_label_files(images: Iterable[PurePath], files: Iterable[PurePath]) -> dict[PurePath, PurePath]:
    """Return the image of each label file. A match in the conventional label directory excludes other directories."""
    groups: dict[PurePath, tuple[list[PurePath], list[PurePath]]] = {}
    for file in files:
        groups.setdefault(file.parent, ([], []))[1].append(file)
    for image in images:
        groups.setdefault(_get_label_directory(image), ([], []))[0].append(image)
    matches: dict[PurePath, PurePath] = {}
    remaining_images, remaining_files = [], []
    for group_images, group_files in groups.values():
        if group_matches := match_annotations_to_images(group_images, group_files):
            matches |= group_matches
        else:
            remaining_images += group_images
            remaining_files += group_files
    return matches | match_annotations_to_images(remaining_images, remaining_files)


def _resolve_extra_columns(
    rows_by_file: Mapping[PurePath, Sequence[yolo_rows.Row]], config: YoloConfig | None, warnings: Warnings
) -> bool:
    """Return whether rows longer than a box are boxes with extra columns, as opposed to polygons."""
    if config and (config.has_keypoints or config.has_polygons):
        return config.has_keypoints
    description = yolo_rows.detect_extra_columns(rows_by_file)
    if description is None:
        return False
    warnings[f"Label files whose extra columns, {description}, were ignored"] += [
        str(file) for file, rows in rows_by_file.items() if any(len(row) > yolo_rows.BOX_COLUMN_COUNT for row in rows)
    ]
    return True


def _build_dataset(
    tree: FileTree, splits: dict[Path, str | None], config: YoloConfig | None, warnings: Warnings
) -> Dataset:
    """Parse the label files of the images in `splits`, and build the dataset."""
    classes = config.classes if config else _read_class_names(tree)
    files: list[PurePath] = [file.relative_to(tree.root) for file in tree.find_files_by_suffix(".txt")]
    matches = _match_label_files((image.relative_to(tree.root) for image in tree.images), files)
    unmatched_files = [file for file in files if file not in matches and _is_label_file(tree.root / file)]
    warnings[MISSING_IMAGE_WARNING] += map(str, unmatched_files)
    unmatched_stems = set(map(get_unquoted_stem, unmatched_files))
    label_files = {tree.root / image: file for file, image in matches.items()}
    labeled_directories = {image.parent for image in label_files}

    annotations, rows_by_file = {}, {}
    for image in splits:
        if file := label_files.get(image):
            path = check_file_size(tree.root / file, MAX_SIDECAR_FILE_BYTES)
            try:
                rows_by_file[file] = yolo_rows.read_rows(path)
            except (ValueError, VcjaxError) as error:
                warnings[INVALID_ANNOTATION_WARNING].append(f"{file} ({error})")
        elif image.parent in labeled_directories and get_unquoted_stem(image) not in unmatched_stems:
            annotations[image] = Annotation(tree.get_relative_name(image), ())
            warnings["Images with no label file, treated as background"].append(tree.get_relative_name(image))
        else:
            warnings[MISSING_ANNOTATION_WARNING].append(tree.get_relative_name(image))

    has_extra_columns = _resolve_extra_columns(rows_by_file, config, warnings)
    for file, rows in rows_by_file.items():
        try:
            boxes = [yolo_rows.parse_row(row, classes, has_extra_columns) for row in rows]
            annotations[tree.root / matches[file]] = Annotation(str(file), boxes, is_normalized=True)
        except ValueError as error:
            warnings[INVALID_ANNOTATION_WARNING].append(f"{file} ({error})")

    if classes:
        class_names = list(classes.values())
    else:  # The class ids are the names.
        class_ids = {box.class_name for annotation in annotations.values() for box in annotation.boxes}
        class_names = sorted(class_ids, key=int)
    annotated_splits = {image: splits[image] for image in annotations}
    return build_box_dataset("yolo", tree, annotations, annotated_splits, class_names, warnings)
