"""Detection of unsupported annotation formats, so that their image directories are not mistaken for classes."""

import itertools
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from vcjax.data.readers import manifest
from vcjax.data.readers.annotations import read_file_prefix
from vcjax.data.readers.boxes import coco
from vcjax.data.readers.boxes.tree import FileTree, get_stem
from vcjax.data.readers.spreadsheet import WORKBOOK_SUFFIXES, read_worksheets
from vcjax.data.records import Dataset
from vcjax.errors import VcjaxError, format_truncated_list

_SAMPLE_BYTES = 65_536
_SAMPLE_ROW_COUNT = 1000
_TABLE_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", *WORKBOOK_SUFFIXES)
_MARKUP_SUFFIXES = (".xml", ".json", ".jsonl", ".ndjson", ".odgt")
_BINARY_SUFFIXES = (".mat", ".xls", ".ods", ".parquet")
# Documentation, checksums, and the lock file that Excel creates for an open workbook.
_IGNORED_STEM_PATTERN = re.compile(
    r"readme|^licen[cs]es?$|copying|copyright|^notice$|credits|attribution|citation|checksum|md5|sha\d|urls|^~\$",
    re.IGNORECASE,
)
_VCJAX_OUTPUT_PATTERN = re.compile(r"path,label,score\b|query,rank,")
_GEOMETRY_KEY_PATTERN = re.compile(
    r"""[<"](b?box(es|2d)?|bndbox|bounding_?box(es)?|x_?min|polygons?|points|shapes|segmentation|regions)["\s>]""",
    re.IGNORECASE,
)
_LABEL_KEY_PATTERN = re.compile(r"""[<"\s](labels?|class(es)?|category|annotations?|objects?)["\s>=]""", re.IGNORECASE)
_NUMBER_PATTERN = re.compile(r"-?\d*\.?\d+([eE][-+]?\d+)?")
# File names may contain spaces, and lists may be delimited by spaces, so text is tokenized both ways.
_TOKEN_PATTERNS = (r"[^,;\t\r\n\"<>/\\]+", r"[^,;\s\"<>/\\]+")
_BOX_HINT = "Convert the annotations to Pascal VOC, YOLO or COCO."
_IDENTITY_HINT = "List the images in a manifest with the columns path, identity, camera and split."


class _UnsupportedFormat(NamedTuple):
    """A format whose files start with a match of the regular expression `signature`."""

    signature: str
    name: str
    hint: str


# The first match is used.
_UNSUPPORTED_FORMATS = (
    _UnsupportedFormat(r"(?s).*<annotations>.*<(image|track) ", "CVAT XML", _BOX_HINT),
    _UnsupportedFormat(r"(?s).*<sequence ", "UA-DETRAC XML", _BOX_HINT),
    _UnsupportedFormat(r'(?s).*"shapes"\s*:', "LabelMe JSON", _BOX_HINT),
    _UnsupportedFormat(r"(-?\d+ -?\d+ )?[A-Za-z_]+( -?[\d.]+){14}", "KITTI", _BOX_HINT),
    _UnsupportedFormat(r"(-?\d+,){7}\d+,?\s", "VisDrone", _BOX_HINT),
    _UnsupportedFormat(r"(-?[\d.]+, ?){8}", "MOTChallenge or VisDrone video", _BOX_HINT),
    _UnsupportedFormat(r"(?i).*[,;\t]\W?(x_?min|bbox)", "CSV of boxes", _BOX_HINT),
    _UnsupportedFormat(r"\d{5}/\d{6}\b|id/image;", "VERI-Wild", _IDENTITY_HINT),
)


def find_annotation_files(tree: FileTree, excluded_files: Collection[Path] = ()) -> list[Path]:
    """Find the files whose content suggests that they annotate the images.

    Args:
        tree: The dataset's files.
        excluded_files: Files that a reader has already accepted.

    Returns:
        The suspected annotation files.
    """
    # A list of class names would otherwise match images that are named after their classes, such as `0/0.png`.
    image_stems = set(map(get_stem, tree.images)) - {image.parent.name for image in tree.images}
    image_names = {image.name.casefold() for image in tree.images}
    return [
        file
        for file in tree.find_files_by_suffix(*_TABLE_SUFFIXES, *_MARKUP_SUFFIXES, *_BINARY_SUFFIXES)
        if file not in excluded_files
        and not _IGNORED_STEM_PATTERN.search(file.stem)
        and _is_annotation_file(file, image_stems, image_names)
    ]


def matches_directories(file: Path, dataset: Dataset) -> bool:
    """Check whether a file only repeats the labels that the class directories give.

    Args:
        file: A suspected annotation file.
        dataset: The dataset as read from the class directories.

    Returns:
        Whether `file` is a manifest that agrees with `dataset` in labels and splits, and has no groups or cameras.
    """
    if file.suffix.lower() not in manifest.SUFFIXES:
        return False
    try:
        manifest_dataset = manifest.read_file(file)
    except VcjaxError:
        return False
    expected = {record.image_source: (dataset.classes[record.label], record.split) for record in dataset.records}
    for record in manifest_dataset.records:
        class_name, split = expected.get(record.image_source, (None, None))
        if class_name != manifest_dataset.classes[record.label] or record.split not in (None, split):
            return False
        if record.split_groups or record.camera:
            return False
    return True


def describe_annotation_files(tree: FileTree, files: Sequence[Path]) -> str:
    """Format the error message for annotation files that no reader accepts.

    Args:
        tree: The dataset's files.
        files: A non-empty result of `find_annotation_files`.

    Returns:
        A message that names `files` and, if it is identified, the format of the first.
    """
    names = format_truncated_list([tree.get_relative_name(file) for file in files], 3)
    if file_format := _identify_format(_read_sample(files[0])):
        return f"{tree.root} has annotations in an unsupported format, {file_format.name}: {names}. {file_format.hint}"
    return (
        f"{tree.root} has files that appear to annotate its images but were not read: {names}. "
        "Pass a manifest (columns path and label) itself as DATA, or convert boxes to Pascal VOC, YOLO or COCO. "
        "If the directory names are the labels, move these files out of the dataset."
    )


def reject_market_layout(tree: FileTree) -> None:
    """Reject the Market-1501 layout, whose labels are in the file names.

    Args:
        tree: The dataset's files.

    Raises:
        VcjaxError: If an image is named and located as in Market-1501.
    """
    for image in tree.images:
        if image.parent.name.startswith("bounding_box_") and re.match(r"-?\d+_c\d", image.name):
            name = tree.get_relative_name(image)
            raise VcjaxError(f"{tree.root} has an unsupported layout, Market-1501: {name}. {_IDENTITY_HINT}")


def _read_sample(file: Path) -> str:
    """Return the start of `file` as text. A workbook is converted to CSV."""
    if file.suffix.lower() not in WORKBOOK_SUFFIXES:
        return read_file_prefix(file, _SAMPLE_BYTES).decode(errors="replace").lstrip()
    sheets = [itertools.islice(rows, _SAMPLE_ROW_COUNT) for rows in read_worksheets(file).values()]
    return "\n".join(",".join(map(str, cells)) for rows in sheets for _, cells in rows).lstrip()


def _identify_format(sample: str) -> _UnsupportedFormat | None:
    return next((candidate for candidate in _UNSUPPORTED_FORMATS if re.match(candidate.signature, sample)), None)


def _is_annotation_file(file: Path, image_stems: Collection[str], image_names: Collection[str]) -> bool:
    if file.suffix.lower() in _BINARY_SUFFIXES:
        return True
    sample = _read_sample(file)
    if not sample or _VCJAX_OUTPUT_PATTERN.match(sample) or coco.is_prediction_file(file):
        return False
    if _identify_format(sample):
        return True

    is_sidecar = get_stem(file) in image_stems
    tokens = [token for pattern in _TOKEN_PATTERNS for token in re.findall(pattern, sample)]
    references_images = any(token.strip().casefold() in image_names for token in tokens)
    if file.suffix.lower() in _MARKUP_SUFFIXES:
        if _GEOMETRY_KEY_PATTERN.search(sample):
            return True
        # Photo libraries write metadata sidecars that reference their image but contain no labels.
        return bool(_LABEL_KEY_PATTERN.search(sample)) if is_sidecar else references_images

    rows = [re.split(r"[,;\s]+", line.strip()) for line in sample.splitlines() if line.strip()]
    number_count = sum(bool(_NUMBER_PATTERN.fullmatch(cell)) for cell in rows[0])
    stem_count = sum(re.split(r"[/\\]", row[0].strip('"'))[-1] in image_stems for row in rows)
    is_numeric_table = number_count >= max(4, len(rows[0]) - 2)
    return is_sidecar or references_images or is_numeric_table or 2 * stem_count > len(rows)
