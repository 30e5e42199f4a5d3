"""Parsing of a YOLO dataset's YAML file, whose paths may refer to another machine or another copy of the dataset."""

import collections
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any, NamedTuple

import yaml

from vcjax.data.listing import normalize_unicode
from vcjax.data.readers.annotations import MAX_SIDECAR_FILE_BYTES, check_file_size, read_file_prefix
from vcjax.data.readers.boxes.assembly import Warnings
from vcjax.data.readers.boxes.tree import FileTree, infer_split
from vcjax.data.readers.split_names import parse_split_name
from vcjax.data.readers.text import read_text
from vcjax.data.records import get_canonical_split
from vcjax.errors import VcjaxError, format_truncated_list

_NAMES_KEY_PATTERN = re.compile(rb"(^|[\r\n{,])\W{0,8}names['\"]?\s*:")


class YoloConfig(NamedTuple):
    """The content of a YOLO YAML file.

    Attributes:
        path: The YAML file.
        classes: The class names by id, in order of id.
        entries: (split, path) pairs. Each path is as written, prefixed with the file's `path` value.
        has_keypoints: Whether the file has `kpt_shape`.
        has_polygons: Whether the file's `task` is `segment` or `obb`.
    """

    path: Path
    classes: dict[int, str]
    entries: list[tuple[str, PureWindowsPath]]
    has_keypoints: bool
    has_polygons: bool


def find_config_files(tree: FileTree) -> list[Path]:
    """Return the YAML files of `tree` that have a `names` key."""
    return [
        file
        for file in tree.find_files_by_suffix(".yaml", ".yml")
        if _NAMES_KEY_PATTERN.search(read_file_prefix(file, MAX_SIDECAR_FILE_BYTES))
    ]


def read_config(path: Path) -> YoloConfig:
    """Parse a YOLO YAML file.

    Args:
        path: The file.

    Returns:
        Its classes, unresolved split paths and row format.

    Raises:
        VcjaxError: If the file is too large, is malformed, or has no class names.
    """
    try:
        # BaseLoader keeps every scalar a string. Other loaders would convert a class named "no" to False.
        content: Any = yaml.load(read_text(check_file_size(path, MAX_SIDECAR_FILE_BYTES)), yaml.BaseLoader)
        classes = _parse_class_names(content["names"])
        entries = _parse_entries(content)
    except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError) as error:
        reason = " ".join(str(error).split())
        raise VcjaxError(f"{path} must be YAML with `names`, a list of the classes: {reason}") from None
    has_polygons = content.get("task") in ("segment", "obb")
    return YoloConfig(path, classes, entries, has_keypoints="kpt_shape" in content, has_polygons=has_polygons)


def resolve_entries(config: YoloConfig, root: Path | None, warnings: Warnings) -> list[tuple[Path, str]]:
    """Resolve the split paths of a YAML file to existing directories and list files.

    Data next to the YAML file takes precedence over the path as written, which in a copied dataset still refers to
    the original.

    Args:
        config: The parsed YAML file.
        root: The directory that was passed as DATA. No path outside it is returned. `None` if the YAML file itself
            was passed.
        warnings: Receives the entries that are skipped or redirected.

    Returns:
        A (path, split) pair for each entry that exists.

    Raises:
        VcjaxError: If an entry exists only outside `root`, or no entry exists.
    """
    file = config.path
    boundary = root or file.parent
    literal_paths = {entry: _join_path(file.parent, PurePath(entry.as_posix())) for _, entry in config.entries}
    external_entries = {
        entry for entry, path in literal_paths.items() if path.exists() and not path.is_relative_to(boundary)
    }
    local_paths = {
        entry: next(_find_local_paths(entry, split, file.parent, boundary), None) for split, entry in config.entries
    }
    # A suffix such as `images` that several different directories have in common identifies none of them.
    literal_paths_by_local = collections.defaultdict(set)
    for entry, path in local_paths.items():
        literal_paths_by_local[path].add(literal_paths[entry])
    local_paths |= {entry: None for entry in external_entries if len(literal_paths_by_local[local_paths[entry]]) > 1}
    is_relocated = any(path not in (None, literal_paths[entry]) for entry, path in local_paths.items())

    resolved_entries = []
    for split, entry in config.entries:
        if path := local_paths[entry]:
            resolved_entries.append((path, split))
            if entry in external_entries and not path.samefile(literal_paths[entry]):
                warnings[f"Paths in {file.name} redirected from another copy of the dataset"].append(entry.as_posix())
        elif entry not in external_entries:
            warnings[f"Paths in {file.name} that do not exist"].append(entry.as_posix())
        elif is_relocated:
            warnings[f"Skipped paths in {file.name} that exist only in another copy"].append(entry.as_posix())
        elif root:
            raise VcjaxError(
                f"{file} gives the {split} path {entry.as_posix()}, which is outside {root}. "
                "Pass the YAML file itself as DATA to read that path."
            )
        else:
            resolved_entries.append((literal_paths[entry], split))
    if not resolved_entries:
        names = format_truncated_list([entry.as_posix() for entry in literal_paths])
        raise VcjaxError(f"None of the paths in {file} exists: {names}.")
    return resolved_entries


def _parse_class_names(names: Any) -> dict[int, str]:
    """Convert the `names` value, a list or a mapping from class id, to class names by id."""
    if not names or not isinstance(names, dict | list):
        raise ValueError(f"got names={names!r}")
    items = names.items() if isinstance(names, dict) else enumerate(names)
    return dict(sorted((int(class_id), normalize_unicode(name.strip())) for class_id, name in items))


def _parse_entries(content: Any) -> list[tuple[str, PureWindowsPath]]:
    """Return the unique (split, path) pairs. A split's value is a path, a list of paths, or null."""
    entries = []
    for key, value in content.items():
        split = get_canonical_split(key)
        if split and value not in ("", "null", "~"):
            paths = value if isinstance(value, list) else [value]
            entries += [(split, PureWindowsPath(content.get("path") or ".", path)) for path in paths]
    return list(dict.fromkeys(entries))


def _join_path(directory: Path, path: PurePath) -> Path:
    return Path(os.path.normpath(directory / path))


def _find_local_paths(entry: PureWindowsPath, split: str, directory: Path, boundary: Path) -> Iterator[Path]:
    """Yield the existing paths in `boundary`: `entry` itself, then its suffixes that still denote `split`."""
    suffixes = [PurePath(*entry.parts[start:]) for start in range(1, len(entry.parts))]
    for suffix in (PurePath(entry.as_posix()), *suffixes):
        if _get_split_indicators(suffix, split) != _get_split_indicators(entry, split):
            continue
        for base_directory in (directory, boundary):
            path = _join_path(base_directory, suffix)
            if path.is_relative_to(boundary) and path.exists():
                yield path


def _get_split_indicators(path: PurePath, split: str) -> tuple[str | None, bool]:
    """Return the split of the innermost split directory in `path`, and whether it ends in a qualified name of `split`.

    `Drone-val/images` is such an ending for val. The second value is always false for train.
    """
    parsed_names = filter(None, map(parse_split_name, path.parts[-2:]))
    has_qualified_name = split != "train" and any(parsed_split == split for parsed_split, _ in parsed_names)
    return infer_split(path / "_"), has_qualified_name  # `infer_split` ignores the last component.
