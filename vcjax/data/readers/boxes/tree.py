"""An index of a dataset's files, with split inference from paths and matching of annotations to images."""

import collections
import functools
import os
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import unquote

from vcjax.data.decode import IMAGE_SUFFIXES
from vcjax.data.listing import FileKind, classify_file, normalize_unicode, walk_files
from vcjax.data.readers.split_names import find_split_names
from vcjax.data.records import get_canonical_split
from vcjax.errors import VcjaxError

_GENERIC_DIRECTORY_PATTERN = re.compile(
    r"(jpeg)?images?|imgs?|labels?|annotations?|anns?|xmls?|txts?|data", re.IGNORECASE
)


class FileTree(NamedTuple):
    """The files of a dataset, grouped by type.

    Attributes:
        root: The deepest directory that contains all the files.
        images: The images in supported formats.
        unsupported_files: The videos and images that have no decoder.
        other_files: All remaining files, including annotations.
    """

    root: Path
    images: list[Path]
    unsupported_files: list[Path]
    other_files: list[Path]

    @classmethod
    def from_directories(cls, *directories: Path) -> "FileTree":
        """Index the files under one or more directories.

        Args:
            *directories: The directories to walk. They may overlap.

        Returns:
            The tree, without Pascal VOC's segmentation masks, which have the same stems as their images.
        """
        all_files = dict.fromkeys(file for directory in dict.fromkeys(directories) for file in walk_files(directory))
        files = [file for file in all_files if not file.parent.name.startswith("Segmentation")]
        root = Path(os.path.commonpath({file.parent for file in files} or directories))
        by_kind = collections.defaultdict(list)
        for file in files:
            by_kind[classify_file(file)].append(file)
        return cls(root, by_kind[FileKind.IMAGE], by_kind[FileKind.UNSUPPORTED_MEDIA], by_kind[FileKind.OTHER])

    def find_files_by_suffix(self, *suffixes: str) -> list[Path]:
        """Return the `other_files` whose lowercased suffix is one of `suffixes`."""
        return [file for file in self.other_files if file.suffix.lower() in suffixes]

    def get_relative_name(self, file: Path) -> str:
        """Return the path of `file` relative to `root`, with forward slashes and normalized Unicode."""
        return normalize_unicode(Path(os.path.relpath(file, self.root)).as_posix())

    def find_split_names(self) -> dict[str, str]:
        """Return a mapping from directory name to split, for the ancestors of the images that denote a split."""
        names_by_parent = collections.defaultdict(set)
        for directory in {image.parent for image in self.images}:
            parts = directory.relative_to(self.root).parts
            for depth, name in enumerate(parts):
                names_by_parent[parts[:depth]].add(name)
        return {name: split for names in names_by_parent.values() for name, split in find_split_names(names).items()}


def get_stem(path: PurePath) -> str:
    """Return the stem that an image and its annotation have in common: `a` for `a.jpg`, `a.xml` and `a.jpg.xml`."""
    inner_name = PurePath(path.stem)
    has_double_suffix = path.suffix.lower() not in IMAGE_SUFFIXES and inner_name.suffix.lower() in IMAGE_SUFFIXES
    return normalize_unicode(inner_name.stem if has_double_suffix else path.stem)


def get_unquoted_stem(path: PurePath) -> str:
    """Return the stem of `path` without percent-encoding, which Label Studio applies to the names of label files."""
    return normalize_unicode(unquote(get_stem(path)))


def infer_split(path: PurePath, split_names: Mapping[str, str] | None = None) -> str | None:
    """Infer the split of a file from its directories.

    Args:
        path: The file's path relative to the dataset's root.
        split_names: Additional split directory names, from `FileTree.find_split_names`.

    Returns:
        The split of the innermost directory that denotes one, or `None`.
    """
    split_names = split_names or {}
    for name in reversed(path.parent.parts):
        if split := _parse_directory_split(name) or split_names.get(name):
            return split
    return None


def get_distinctive_directories(path: PurePath) -> tuple[str, ...]:
    """Return the directory names in the relative `path`, except splits and generic names such as `images`."""
    return tuple(
        name
        for name in path.parent.parts
        if not (_GENERIC_DIRECTORY_PATTERN.fullmatch(name) or _parse_directory_split(name))
    )


def get_class_directory(path: PurePath, split_names: Mapping[str, str]) -> str | None:
    """Find the directory that may be the class of an image.

    Args:
        path: The image's path relative to the dataset's root.
        split_names: The result of `FileTree.find_split_names`.

    Returns:
        The name of the outermost directory that is not a split. `None` if there is none, or if any directory has a
        generic name such as `images`.
    """
    if any(map(_GENERIC_DIRECTORY_PATTERN.fullmatch, path.parent.parts)):
        return None
    return next((name for name in get_distinctive_directories(path) if name not in split_names), None)


# Keys on which an annotation and its image agree, from the most specific to the least.
_MATCH_KEYS: Sequence[Callable[[PurePath], Hashable]] = (
    lambda path: (infer_split(path), get_distinctive_directories(path), get_stem(path)),
    lambda path: (infer_split(path), get_distinctive_directories(path), get_unquoted_stem(path)),
    lambda path: (infer_split(path), get_unquoted_stem(path)),
    lambda path: (get_distinctive_directories(path), get_unquoted_stem(path)),
    lambda path: get_unquoted_stem(path).casefold(),
)


def match_annotations_to_images(
    images: Iterable[PurePath], annotations: Iterable[PurePath]
) -> dict[PurePath, PurePath]:
    """Match annotations to images by stem, using their directories to disambiguate repeated stems.

    Args:
        images: The images' paths relative to the dataset's root.
        annotations: The annotations' paths relative to the dataset's root.

    Returns:
        The image of each annotation that has one.

    Raises:
        VcjaxError: If files with the same stem cannot be matched one to one.
    """
    matches: dict[PurePath, PurePath] = {}
    unmatched_annotations, unmatched_images = list(annotations), list(images)
    for get_key in _MATCH_KEYS:
        groups: dict[Hashable, tuple[list[PurePath], list[PurePath]]] = collections.defaultdict(lambda: ([], []))
        for annotation in unmatched_annotations:
            groups[get_key(annotation)][0].append(annotation)
        for image in unmatched_images:
            groups[get_key(image)][1].append(image)
        unmatched_annotations, unmatched_images = [], []
        for group_annotations, group_images in groups.values():
            if len(group_annotations) == len(group_images) == 1:
                matches[group_annotations[0]] = group_images[0]
            elif group_annotations and group_images and get_key is _MATCH_KEYS[-1]:
                names = ", ".join(map(str, group_annotations[:3] + group_images[:3]))
                raise VcjaxError(
                    f"Cannot match annotations to images, because {names} have the same stem. "
                    "Rename or remove all but one pair."
                )
            else:
                unmatched_annotations += group_annotations
                unmatched_images += group_images
        if not unmatched_annotations:
            break
    return matches


@functools.lru_cache(4096)
def _parse_directory_split(name: str) -> str | None:
    """Return the split that `name` denotes, ignoring a trailing year as in COCO's `val2017`."""
    return get_canonical_split(re.sub(r"\d{4}$", "", name))
