"""Finding the ids that the user's COCO annotation file gives to predicted images and classes."""

import collections
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any, NamedTuple

from vcjax.console import get_logger
from vcjax.data.listing import normalize_unicode
from vcjax.data.readers.annotations import MAX_DATASET_FILE_BYTES, check_file_size
from vcjax.data.readers.boxes.coco import is_prediction_file
from vcjax.data.records import get_canonical_split
from vcjax.errors import VcjaxError, format_truncated_list
from vcjax.files import read_json

logger = get_logger(__name__)

_ANNOTATION_DIRECTORIES = ("annotations", "labels")
_ANCESTOR_COUNT = 2  # from DATA/images/val up to DATA


class CocoIds(NamedTuple):
    """The ids of one annotation file.

    Attributes:
        image_ids: By the path of each predicted image that the file lists.
        category_ids: By class name.
        first_unused_id: An integer above all image and category ids in the file.
    """

    image_ids: dict[str, Any]
    category_ids: dict[str, Any]
    first_unused_id: int


def find_coco_ids(image_paths: Sequence[str], data_source: Path, annotation_path: Path | None = None) -> CocoIds:
    """Return the ids from `annotation_path`, or else from the COCO file that lists the most of `image_paths`.

    The candidates are the JSON files near the images and those of `data_source`, the run's training data. Among equal
    matches, the first in that order is used.

    Args:
        image_paths: The predicted images.
        data_source: The path or name of the run's training data.
        annotation_path: A COCO file to use instead of searching for one.

    Returns:
        The ids. If no file lists any of the images, there are no ids and `first_unused_id` is 1.

    Raises:
        VcjaxError: If `annotation_path` is not a COCO file, or lists none of the images.
    """
    image_splits = {image: _parse_directory_split(_make_absolute(image).parent.parts[-2:]) for image in image_paths}

    def select_images(path: Path) -> list[str]:
        """Exclude the images of other splits than that of `path`, because splits may reuse file names."""
        split = _parse_annotation_split(path)
        return [image for image in image_paths if not split or image_splits[image] in (None, split)]

    if annotation_path:
        ids = _read_ids(annotation_path, select_images(annotation_path) or image_paths)
        if not ids.image_ids:
            raise VcjaxError(f"--annotations {annotation_path} lists none of {format_truncated_list(image_paths)}.")
    else:
        ids = CocoIds({}, {}, 1)
        for path in _list_candidates(image_paths, data_source):
            eligible_images = select_images(path)
            if len(eligible_images) <= len(ids.image_ids):
                continue
            try:
                if is_prediction_file(path):
                    continue
                candidate_ids = _read_ids(path, eligible_images)
            except (VcjaxError, OSError):  # not a COCO file
                continue
            if len(candidate_ids.image_ids) > len(ids.image_ids):
                ids, annotation_path = candidate_ids, path
    if annotation_path:
        logger.info(f"Image and category ids are those of {annotation_path}.")
        if unlisted_images := [image for image in image_paths if image not in ids.image_ids]:
            logger.warning(
                f"The annotation file does not list {len(unlisted_images):,} images, which get new ids: "
                f"{format_truncated_list(unlisted_images)}."
            )
    return ids


def _list_candidates(image_paths: Sequence[str], data_source: Path) -> Iterator[Path]:
    image_directories = dict.fromkeys(_make_absolute(image).parent for image in image_paths)
    roots = [root for directory in image_directories for root in (directory, *directory.parents[:_ANCESTOR_COUNT])]
    directories = [
        directory
        for root in dict.fromkeys(roots)
        for directory in (root, *(root / name for name in _ANNOTATION_DIRECTORIES))
    ]
    paths = [path for directory in directories for path in sorted(directory.glob("*.[jJ][sS][oO][nN]"))]
    if data_source.suffix.lower() == ".json":
        paths.append(data_source)
    elif data_source.is_absolute():  # otherwise it is a dataset name
        paths += sorted([*data_source.glob("*.json"), *data_source.glob("*/*.json")])
    image_stems = {Path(image).stem for image in image_paths}  # labeling tools write one JSON file per image
    return (path for path in dict.fromkeys(paths) if path.stem not in image_stems)


def _make_absolute(path: str) -> Path:
    return Path(os.path.normpath(Path(path).absolute()))


def _parse_annotation_split(path: Path) -> str | None:
    """Return the split that a word of the file name denotes, as in `instances_val2017.json`, or else its directory."""
    splits = filter(None, map(get_canonical_split, re.findall("[a-z]+", path.stem.lower())))
    return next(splits, None) or _parse_directory_split([path.parent.name])


def _parse_directory_split(names: Sequence[str]) -> str | None:
    """Return the split that the last such directory name denotes, as in `val2017`."""
    return next(filter(None, (get_canonical_split(name.rstrip("0123456789")) for name in reversed(names))), None)


def _read_ids(path: Path, image_paths: Sequence[str]) -> CocoIds:
    content = read_json(check_file_size(path, MAX_DATASET_FILE_BYTES))
    try:
        used_ids = {row["category_id"] for row in content.get("annotations", ())}
        # Roboflow exports an unused supercategory, which may have the name of a class. The used id overwrites it.
        categories = sorted(content["categories"], key=lambda category: category["id"] in used_ids)
        integer_ids = [row["id"] for row in (*content["images"], *categories) if isinstance(row["id"], int)]
        return CocoIds(
            _match_images(content["images"], image_paths),
            {normalize_unicode(str(category["name"]).strip()): category["id"] for category in categories},
            max(integer_ids, default=0) + 1,
        )
    except (LookupError, TypeError, AttributeError) as error:
        raise VcjaxError(f"{path} is not a COCO file with images and categories ({error!r}).") from None


def _match_images(entries: Sequence[dict[str, Any]], image_paths: Sequence[str]) -> dict[str, Any]:
    """Pair images with COCO `entries` by the shortest path suffix that is unique among both."""

    def split_path(path: PurePath) -> tuple[str, ...]:
        return tuple(map(normalize_unicode, path.parts))

    ids_by_parts = {split_path(PureWindowsPath(entry["file_name"])): entry["id"] for entry in entries}
    parts_by_image = {image: split_path(_make_absolute(image)) for image in image_paths}
    matches: dict[tuple[str, ...], Any] = {}
    pending = [(1, list(ids_by_parts), list(set(parts_by_image.values())))]
    while pending:
        suffix_length, listed_paths, predicted_paths = pending.pop()
        groups: dict[tuple[str, ...], tuple[list, list]] = collections.defaultdict(lambda: ([], []))
        for parts in listed_paths:
            groups[parts[-suffix_length:]][0].append(parts)
        for parts in predicted_paths:
            groups[parts[-suffix_length:]][1].append(parts)
        for listed, predicted in groups.values():
            if len(listed) == len(predicted) == 1:
                matches[predicted[0]] = ids_by_parts[listed[0]]
            elif listed and predicted:
                pending.append((suffix_length + 1, listed, predicted))
    return {image: matches[parts] for image, parts in parts_by_image.items() if parts in matches}
