"""Conversion of parsed annotations to records: scaling, EXIF orientation, clipping and validation of boxes."""

import collections
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vcjax.console import get_logger
from vcjax.data.decode import ImageFile, ImageHeader, UnreadableImageError, read_header
from vcjax.data.loader import prefetch, split_into_chunks
from vcjax.data.readers.annotations import UNSUPPORTED_MEDIA_WARNING
from vcjax.data.readers.boxes.declared_size import (
    OVERSHOOT_TOLERANCE,
    SizeMismatch,
    choose_actions,
    has_same_aspect_ratio,
)
from vcjax.data.readers.boxes.tree import FileTree
from vcjax.data.records import NO_LABEL, Box, BoxKind, Dataset, Record
from vcjax.errors import VcjaxError, format_warning_lines

logger = get_logger(__name__)

BoxCoordinates = tuple[float, float, float, float]
"""(xmin, ymin, xmax, ymax)."""
Warnings = collections.defaultdict[str, list[str]]
"""Maps the description of each repair or omission to the affected files."""

INVALID_ANNOTATION_WARNING = "Skipped images with an invalid annotation"
MISSING_IMAGE_WARNING = "Annotations with no image"
MISSING_ANNOTATION_WARNING = "Skipped images with no annotation"
_SIZE_MISMATCH_WARNINGS = {
    "scale": "Annotations whose boxes were scaled to a resized image",
    "keep": "Annotations whose incorrect image size was ignored",
    "reject": INVALID_ANNOTATION_WARNING,
}

MAX_BOXES = 4096
"""The maximum number of boxes per image. Training pads every image to the largest box count in the dataset."""
_HEADER_CHUNK_SIZE = 64


class RawBox(NamedTuple):
    """A bounding box before its class name is mapped to a label."""

    class_name: str
    coordinates: BoxCoordinates
    kind: BoxKind = "object"


class Annotation(NamedTuple):
    """The parsed annotation of one image.

    Attributes:
        file: The annotation's source, for messages.
        boxes: The bounding boxes.
        declared_size: The image's (height, width) according to the annotation, if it gives one.
        is_normalized: Whether the coordinates are fractions of the image size instead of pixels.
    """

    file: str
    boxes: Sequence[RawBox]
    declared_size: tuple[float, float] | None = None
    is_normalized: bool = False


def are_normalized(boxes: Sequence[Sequence[float]]) -> bool:
    """Check whether coordinates that should be in pixels are fractions of the image size.

    Args:
        boxes: The coordinates of each box of one image.

    Returns:
        Whether some value is strictly between 0 and 1, and no magnitude exceeds `1 + OVERSHOOT_TOLERANCE`.
    """
    values = [value for box in boxes for value in box]
    return any(0 < value < 1 for value in values) and all(abs(value) <= 1 + OVERSHOOT_TOLERANCE for value in values)


def build_box_dataset(
    layout: str,
    tree: FileTree,
    annotations: Mapping[Path, Annotation],
    splits: Mapping[Path, str | None],
    classes: Sequence[str],
    warnings: Warnings,
) -> Dataset:
    """Build a detection dataset from parsed annotations, and log its warnings.

    Args:
        layout: The name of the format. It is replaced if the class names identify a public dataset.
        tree: The dataset's files.
        annotations: The annotation of each image.
        splits: The split of each image to include.
        classes: The declared class names. Any other names in `annotations` are appended in sorted order.
        warnings: The warnings from parsing. Further warnings are added to it.

    Returns:
        The dataset, with boxes in pixels of the images after EXIF orientation.

    Raises:
        VcjaxError: If an image has more than `MAX_BOXES` boxes, or no image has a valid annotation.
    """
    images = sorted(splits, key=tree.get_relative_name)
    headers = _read_headers(images)
    # Annotations that do not reveal their orientation follow the majority of those that do.
    votes = {image: _uses_raw_orientation(annotations[image], header) for image, header in headers.items()}
    is_raw_by_default = sum(1 if vote else -1 for vote in votes.values() if vote is not None) > 0
    is_raw = {image: is_raw_by_default if vote is None else vote for image, vote in votes.items()}
    sizes = {image: header.stored_size if is_raw[image] else header.oriented_size for image, header in headers.items()}
    pixel_annotations = _scale_annotations(annotations, sizes, warnings)
    class_names = {box.class_name for image in images for box in annotations[image].boxes}
    labels = {name: label for label, name in enumerate(dict.fromkeys([*classes, *sorted(class_names)]))}

    records = []
    for image in images:
        name, annotation, header = tree.get_relative_name(image), annotations[image], headers.get(image)
        if len(annotation.boxes) > MAX_BOXES:
            raise VcjaxError(
                f"{annotation.file} gives {name} {len(annotation.boxes):,} boxes. The limit is {MAX_BOXES:,}."
            )
        if header is None:
            # The record is kept, so that decoding counts it with the other unreadable images.
            warnings["Unreadable images"].append(name)
            records.append(Record(name, ImageFile(image), NO_LABEL, splits[image]))
            continue
        if image not in pixel_annotations:
            continue
        if votes[image] is None and header.orientation != 1 and annotation.boxes:
            order = "before" if is_raw_by_default else "after"
            warnings[f"Annotations with ambiguous orientation, assumed {order} EXIF rotation"].append(annotation.file)
        raw_boxes = _sanitize_boxes(pixel_annotations[image], header, is_raw[image], warnings)
        if raw_boxes is None:
            continue
        boxes = tuple(Box(labels[box.class_name], *box.coordinates, box.kind) for box in raw_boxes)
        records.append(Record(name, ImageFile(image), NO_LABEL, splits[image], boxes=boxes, size=header.oriented_size))

    warnings[UNSUPPORTED_MEDIA_WARNING] += map(tree.get_relative_name, tree.unsupported_files)
    nonempty_warnings = {description: files for description, files in warnings.items() if files}
    messages = format_warning_lines(nonempty_warnings)
    if not records:
        raise VcjaxError(" ".join([f"{tree.root} contains no image with a valid annotation.", *messages]))
    for message in messages:
        logger.warning(message)
    layout = _identify_public_dataset(list(labels)) or layout
    return Dataset(layout, records, list(labels), task="detect", warnings=nonempty_warnings)


def _identify_public_dataset(classes: list[str]) -> str | None:
    """Identify RDD2022 and Dhaka-AI, in any format, by class names that are unique to them."""
    if classes and all(re.fullmatch(r"D\d\w\w?|Repair|Block crack", name) for name in classes):
        return "rdd2022" if {"D00", "D10", "D20", "D40", "Repair"} & set(classes) else None
    return "dhaka_ai" if {"human hauler", "rickshaw"} <= set(classes) else None


def _read_headers(images: Sequence[Path]) -> dict[Path, ImageHeader]:
    """Read the headers of `images` in parallel, omitting unreadable images."""

    def read_chunk(chunk: Sequence[Path]) -> list[ImageHeader | None]:
        return [_try_read_header(image) for image in chunk]

    with prefetch(split_into_chunks(images, _HEADER_CHUNK_SIZE), read_chunk) as chunks:
        headers = itertools.chain.from_iterable(chunks)
        return {image: header for image, header in zip(images, headers, strict=True) if header}


def _try_read_header(image: Path) -> ImageHeader | None:
    try:
        return read_header(image)
    except UnreadableImageError:
        return None


def _uses_raw_orientation(annotation: Annotation, header: ImageHeader) -> bool | None:
    """Return whether the boxes refer to the pixels before EXIF orientation, or `None` if that is undetermined."""
    if annotation.declared_size and all(annotation.declared_size):
        matches_raw = has_same_aspect_ratio(annotation.declared_size, header.stored_size)
        matches_oriented = has_same_aspect_ratio(annotation.declared_size, header.oriented_size)
        if matches_raw != matches_oriented:
            return matches_raw
    return False if annotation.is_normalized else None  # YOLO labeling tools apply the orientation first.


def _scale_annotations(
    annotations: Mapping[Path, Annotation], sizes: Mapping[Path, tuple[int, int]], warnings: Warnings
) -> dict[Path, Annotation]:
    """Convert each annotation to pixels of its image's (height, width) in `sizes`, omitting ambiguous annotations."""
    mismatches = {}
    for image, size in sizes.items():
        _, boxes, declared_size, is_normalized = annotations[image]
        if is_normalized or not declared_size or declared_size == size:
            continue
        if all(0 < side < math.inf for side in declared_size):
            corners = [(max(y0, y1), max(x0, x1)) for _, (x0, y0, x1, y1), _ in boxes]
            mismatches[image] = SizeMismatch(declared_size, size, corners)
    actions = choose_actions(mismatches)

    pixel_annotations = {}
    for image, (height, width) in sizes.items():
        annotation = annotations[image]
        y_scale, x_scale = (float(height), float(width)) if annotation.is_normalized else (1.0, 1.0)
        if action := actions.get(image):
            declared_height, declared_width = mismatches[image].declared_size
            detail = f"declared size {declared_width:g}x{declared_height:g}, image size {width}x{height}"
            warnings[_SIZE_MISMATCH_WARNINGS[action]].append(f"{annotation.file} ({detail})")
            if action == "reject":
                continue
            if action == "scale":
                y_scale, x_scale = height / declared_height, width / declared_width
        boxes = [
            RawBox(class_name, (x0 * x_scale, y0 * y_scale, x1 * x_scale, y1 * y_scale), kind)
            for class_name, (x0, y0, x1, y1), kind in annotation.boxes
        ]
        pixel_annotations[image] = Annotation(annotation.file, boxes, (height, width))
    return pixel_annotations


def _apply_exif_orientation(coordinates: BoxCoordinates, header: ImageHeader) -> BoxCoordinates:
    """Map a box from the stored pixels to the pixels after EXIF orientation."""
    left, top, right, bottom = coordinates
    height, width = header.stored_size
    if header.orientation in (2, 3, 7, 8):
        left, right = width - right, width - left
    if header.orientation in (3, 4, 6, 7):
        top, bottom = height - bottom, height - top
    is_transposed = header.orientation >= 5
    return (top, left, bottom, right) if is_transposed else (left, top, right, bottom)


def _sanitize_boxes(
    annotation: Annotation, header: ImageHeader, apply_orientation: bool, warnings: Warnings
) -> list[RawBox] | None:
    """Clip the boxes to the oriented image, and drop empty and duplicate boxes. Returns `None` to skip the image."""
    height, width = header.oriented_size
    limits = (width, height, width, height)
    boxes = []
    max_overshoot = 0.0  # The largest distance outside the image, as a fraction of the image's side.
    for class_name, coordinates, kind in annotation.boxes:
        if not all(map(math.isfinite, coordinates)):
            warnings[INVALID_ANNOTATION_WARNING].append(f"{annotation.file} (a coordinate is not finite)")
            return None
        x0, y0, x1, y1 = coordinates
        coordinates = min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)
        if apply_orientation:
            coordinates = _apply_exif_orientation(coordinates, header)
        values_and_limits = list(zip(coordinates, limits, strict=True))
        max_overshoot = max(max_overshoot, *(abs(value / limit - 0.5) - 0.5 for value, limit in values_and_limits))
        x0, y0, x1, y1 = (round(float(min(max(value, 0), limit)), 2) for value, limit in values_and_limits)
        if x0 < x1 and y0 < y1:
            boxes.append(RawBox(class_name, (x0, y0, x1, y1), kind))

    if annotation.boxes and not boxes:  # Keeping the image would label its objects as background.
        reason = f"none of its {len(annotation.boxes)} boxes has an area in the image"
        warnings[INVALID_ANNOTATION_WARNING].append(f"{annotation.file} ({reason})")
        return None
    if len(boxes) < len(annotation.boxes):
        warnings["Annotations whose boxes with no area in the image were dropped"].append(annotation.file)
    elif max_overshoot > OVERSHOOT_TOLERANCE:
        warnings["Annotations whose out-of-bounds boxes were clipped"].append(annotation.file)
    unique_boxes = list(dict.fromkeys(boxes))
    if len(unique_boxes) < len(boxes):
        warnings["Annotations whose duplicate boxes were dropped"].append(annotation.file)
    return unique_boxes
