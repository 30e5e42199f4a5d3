"""Split lists: `train.txt`, `val.txt` and `test.txt` files with one image stem or path per line."""

import collections
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath, PureWindowsPath

from vcjax.data.decode import IMAGE_SUFFIXES
from vcjax.data.readers.boxes.assembly import Warnings
from vcjax.data.readers.boxes.tree import FileTree, get_stem
from vcjax.data.readers.text import read_lines
from vcjax.data.records import SPLITS, get_canonical_split
from vcjax.errors import VcjaxError

_ENTRY_SUFFIXES = {*IMAGE_SUFFIXES, ".xml", ".txt"}
_OTHER_VOC_CHALLENGES = ("Layout", "Action")


def find_split_lists(tree: FileTree) -> list[tuple[Path, str]]:
    """Find the split lists of a dataset.

    Args:
        tree: The dataset's files.

    Returns:
        (file, split) pairs, excluding label files and the lists of Pascal VOC's other challenges.
    """
    files = [file for file in tree.find_files_by_suffix(".txt") if file.parent.name not in _OTHER_VOC_CHALLENGES]
    if not files:
        return []
    image_stems = set(map(get_stem, tree.images))
    list_files = []
    for file in files:
        split = "train" if file.stem.lower() == "trainval" else get_canonical_split(file.stem)
        if split and file.stem not in image_stems:
            list_files.append((file, split))
    return list_files


def read_listed_splits(
    list_files: Iterable[tuple[Path, str]], images: Iterable[Path], warnings: Warnings
) -> dict[Path, str]:
    """Read split lists and match their entries to images.

    Args:
        list_files: (file, split) pairs.
        images: The images to match.
        warnings: Receives the lists and the entries that match no image.

    Returns:
        The split of each listed image. An image in several lists is assigned the last of train, val and test, so
        that `val.txt` overrides `trainval.txt`.

    Raises:
        VcjaxError: If an entry matches several images.
    """
    images_by_key = collections.defaultdict(list)
    for image in images:
        for key in _get_lookup_keys(image):
            images_by_key[key].append(image)
    splits: dict[Path, str] = {}
    for file, split in sorted(list_files, key=lambda list_file: SPLITS.index(list_file[1])):
        entries = _read_entries(file)
        matches_by_entry = [_find_matches(entry, images_by_key) for entry in entries]
        if entries and not any(matches_by_entry):
            warnings["Skipped split lists that match no image"].append(str(file))
            continue
        for entry, matches in zip(entries, matches_by_entry, strict=True):
            if len(matches) > 1:
                raise VcjaxError(f"{file} lists {get_stem(entry)}, which matches both {matches[0]} and {matches[1]}.")
            if matches:
                splits[matches[0]] = split
            else:
                description = f"{get_stem(entry)} in {file.name}"
                warnings["Listed images that are missing or have no annotation"].append(description)
    return splits


def apply_split_lists(
    directory_splits: dict[Path, str | None], list_files: list[tuple[Path, str]], warnings: Warnings
) -> dict[Path, str | None]:
    """Override the splits inferred from directory names with those of split lists.

    An unlisted image in a val or test directory keeps that split. Any other unlisted image is assigned to train if no
    image is listed for train, and is otherwise skipped.

    Args:
        directory_splits: The split of each image according to its directory.
        list_files: (file, split) pairs.
        warnings: Receives the skipped images and the unmatched entries.

    Returns:
        The split of each image that is kept.
    """
    listed_splits = read_listed_splits(list_files, directory_splits, warnings) if list_files else {}
    if not listed_splits:
        return directory_splits
    has_train_list = "train" in listed_splits.values()
    splits: dict[Path, str | None] = {}
    for image, split in directory_splits.items():
        if image in listed_splits or split in ("val", "test") or not has_train_list:
            splits[image] = listed_splits.get(image, split or "train")
        else:
            warnings["Skipped images that are in no split list"].append(image.name)
    return splits


def _read_entries(file: Path) -> list[PurePath]:
    """Return the non-blank lines of `file` as paths. A bare stem gets a suffix, so that its dots are preserved."""
    paths = [PurePath(PureWindowsPath(line).as_posix()) for line in read_lines(file) if line]
    return [path if path.suffix.lower() in _ENTRY_SUFFIXES else PurePath(f"{path}.jpg") for path in paths]


def _get_lookup_keys(path: PurePath) -> list[tuple[str, ...]]:
    """Return the trailing components of `path`, longest first. A list may contain paths from another machine."""
    parts = (*path.parent.parts[-4:], get_stem(path))
    return [parts[start:] for start in range(len(parts))]


def _find_matches(entry: PurePath, images_by_key: Mapping[tuple[str, ...], list[Path]]) -> list[Path]:
    """Return the images that have the most trailing path components in common with `entry`."""
    return next((images_by_key[key] for key in _get_lookup_keys(entry) if key in images_by_key), [])
