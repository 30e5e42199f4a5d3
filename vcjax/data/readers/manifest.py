"""Reader for manifests: tables with one row per image.

The columns are `path,label[,split][,group]` for classification, or `path,identity[,camera][,split][,group]` for
re-identification. Paths are relative to the manifest's directory.
"""

import dataclasses
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from vcjax.data.decode import ImageFile
from vcjax.data.listing import normalize_unicode
from vcjax.data.readers.annotations import build_identity_dataset, read_file_prefix
from vcjax.data.readers.spreadsheet import WORKBOOK_SUFFIXES, open_table, read_rows
from vcjax.data.records import GALLERY, QUERY, Dataset, Record, parse_split_and_evaluation_sets
from vcjax.errors import VcjaxError

SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES, ".txt")
"""The suffixes of manifests, in order of precedence. Excel saves "Unicode Text" as tab-delimited `.txt`."""

_COLUMN_SYNONYMS = {
    "path": ("file", "filename", "file_name", "filepath", "file_path", "image", "image_name", "image_path", "img_path"),
    "label": ("labels", "class", "class_name", "classname", "category"),
}
_BOX_COLUMN_PATTERN = re.compile(r"x_?min|x1|bbox.*")
# Maps the required columns of each schema to its optional columns.
_SCHEMAS: dict[tuple[str, ...], tuple[str, ...]] = {
    ("path", "identity"): ("camera", "split", "group"),
    ("path", "label"): ("split", "group"),
}


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` contains a `manifest.*` file with the required columns."""
    return _find_manifest(directory) is not None


def read_dataset(directory: Path) -> Dataset:
    """Read the `manifest.*` file of a directory.

    Args:
        directory: A directory for which `matches_layout` is true.

    Returns:
        The dataset, as `read_file` returns it.
    """
    path = _find_manifest(directory)
    assert path is not None
    return read_file(path)


def read_file(path: Path) -> Dataset:
    """Read a manifest.

    Args:
        path: A delimited text file or an Excel workbook.

    Returns:
        The dataset, with records sorted by path. Its task is `reid` if the manifest has an `identity` column.

    Raises:
        VcjaxError: If the manifest has no header or no rows, lists boxes, or has an invalid or conflicting row.
    """
    table = open_table(path, _SCHEMAS, _COLUMN_SYNONYMS)
    uses_synonyms = not set(table.required_columns) <= set(table.header)
    if uses_synonyms and any(map(_BOX_COLUMN_PATTERN.fullmatch, table.header)):
        raise VcjaxError(f"{path} is a CSV of boxes, which is not supported. Convert it to Pascal VOC, YOLO or COCO.")
    label_column = table.required_columns[1]
    labels: dict[str, int] = {}  # Numbered in order of first occurrence, and renumbered below.
    records_by_name: dict[str, Record] = {}
    for location, row in read_rows(path, table, _SCHEMAS[table.required_columns], _COLUMN_SYNONYMS):
        label = labels.setdefault(normalize_unicode(row[label_column]), len(labels))
        record = _parse_row(row, label, path.parent, location)
        _add_record(records_by_name, record, label_column, location)

    records = [records_by_name[name] for name in sorted(records_by_name)]
    if not records:
        raise VcjaxError(f"{path} lists no images.")
    if label_column == "identity":
        return build_identity_dataset("identity_csv", records, path)
    classes = sorted(labels)
    sorted_labels = {labels[name]: index for index, name in enumerate(classes)}
    records = [dataclasses.replace(record, label=sorted_labels[record.label]) for record in records]
    return Dataset("csv", records, classes)


def _find_manifest(directory: Path) -> Path | None:
    """Return the `manifest.*` file of `directory` if it names the required columns.

    The file is matched as bytes, so that decoding errors are reported by `read_file`.
    """
    paths = {path.name.lower(): path for path in sorted(directory.glob("[Mm]*.*")) if path.is_file()}
    for suffix in SUFFIXES:
        path = paths.get(f"manifest{suffix}")
        if path and (suffix in WORKBOOK_SUFFIXES or _has_required_columns(path)):
            return path
    return None


def _has_required_columns(path: Path) -> bool:
    words = set(re.findall(r"\w+", read_file_prefix(path).decode("ascii", "replace").lower()))
    return any(
        all(words & {column, *_COLUMN_SYNONYMS.get(column, ())} for column in required_columns)
        for required_columns in _SCHEMAS
    )


def _parse_row(row: Mapping[str, str], label: int, directory: Path, location: str) -> Record:
    name = posixpath.normpath(row["path"].replace("\\", "/"))
    split, evaluation_sets = parse_split_and_evaluation_sets(row.get("split", ""))
    has_identity = "identity" in row
    if row.get("split") and (not split or (evaluation_sets and not has_identity)):
        valid_splits = "train, val, test, query or gallery" if has_identity else "train, val or test"
        raise VcjaxError(f"{location}: the split is {row['split']!r}, not {valid_splits}.")
    return Record(
        name,
        ImageFile(directory / name),
        label,
        split,
        identity=normalize_unicode(row.get("identity", "")) or None,
        camera=normalize_unicode(row.get("camera", "")) or None,
        evaluation_sets=evaluation_sets,
        split_groups=(f"group {normalize_unicode(row['group'])}",) if row.get("group") else (),
    )


def _add_record(records_by_name: dict[str, Record], record: Record, label_column: str, location: str) -> None:
    """Insert `record` after checking it against the previous rows. Rows with the same path are merged."""
    first_record = next(iter(records_by_name.values()), record)
    for column in ("split", "camera"):
        if bool(getattr(record, column)) != bool(getattr(first_record, column)):
            raise VcjaxError(
                f"{location}: some rows have a {column} and others do not. Set that column in every row or in none."
            )
    previous = records_by_name.setdefault(record.name, record)
    if dataclasses.replace(previous, evaluation_sets=record.evaluation_sets) != record:
        raise VcjaxError(
            f"{location}: {record.name} is listed above with another {label_column}, camera, split or group."
        )
    if previous.evaluation_sets != record.evaluation_sets:  # A query image may also be in the gallery.
        is_query = QUERY in record.evaluation_sets + previous.evaluation_sets
        evaluation_sets = (GALLERY, QUERY) if is_query else (GALLERY,)
        records_by_name[record.name] = dataclasses.replace(record, evaluation_sets=evaluation_sets)
