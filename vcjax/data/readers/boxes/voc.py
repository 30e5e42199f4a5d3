"""Reader for Pascal VOC: one XML file per image. RDD2022 and Dhaka-AI are released in this format."""

import re
from pathlib import Path
from typing import Any

from defusedxml import ElementTree

from vcjax.data.listing import normalize_unicode
from vcjax.data.readers.annotations import MAX_SIDECAR_FILE_BYTES, check_file_size, read_file_prefix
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
from vcjax.data.readers.boxes.tree import FileTree, infer_split, match_annotations_to_images
from vcjax.data.records import Dataset

_ENCODING_DECLARATION_PATTERN = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")


def find_annotation_files(tree: FileTree) -> list[Path]:
    """Find the Pascal VOC files of a dataset.

    Args:
        tree: The dataset's files.

    Returns:
        All the XML files if any of them has an `<annotation>` element, and otherwise an empty list.
    """
    files = tree.find_files_by_suffix(".xml")
    return files if any(re.search(rb"<annotation[\s>/]", read_file_prefix(file)) for file in files) else []


def read_dataset(tree: FileTree, files: list[Path]) -> Dataset:
    """Read Pascal VOC annotations, matching them to images by stem.

    Args:
        tree: The dataset's files.
        files: The XML files.

    Returns:
        The detection dataset. Images with a missing or invalid annotation are skipped and listed in its `warnings`.

    Raises:
        VcjaxError: If a file is too large, the matching is ambiguous, or no image has a valid annotation.
    """
    warnings = Warnings(list)
    annotations, splits = {}, {}
    relative_images = [image.relative_to(tree.root) for image in tree.images]
    relative_files = [file.relative_to(tree.root) for file in files]
    matches = match_annotations_to_images(relative_images, relative_files)
    split_names = tree.find_split_names()
    for file in relative_files:
        try:
            annotation = _parse_annotation(tree.root / file, file.as_posix())
        except (SyntaxError, ValueError, LookupError) as error:
            reason = f"not XML: {error}" if isinstance(error, SyntaxError) else error
            warnings[INVALID_ANNOTATION_WARNING].append(f"{file} ({reason})")
            continue
        if file not in matches:
            warnings[MISSING_IMAGE_WARNING].append(str(file))
            continue
        if annotation.is_normalized:
            warnings["Annotations whose normalized coordinates were scaled to pixels"].append(str(file))
        image = tree.root / matches[file]
        annotations[image] = annotation
        splits[image] = infer_split(matches[file], split_names) or infer_split(file)
    warnings[MISSING_ANNOTATION_WARNING] += sorted(map(str, set(relative_images) - set(matches.values())))
    splits = split_lists.apply_split_lists(splits, split_lists.find_split_lists(tree), warnings)
    return build_box_dataset("voc", tree, annotations, splits, (), warnings)


def _parse_annotation(path: Path, display_name: str) -> Annotation:
    root = _parse_xml(check_file_size(path, MAX_SIDECAR_FILE_BYTES).read_bytes())
    if root.tag != "annotation":
        raise ValueError(f"the root element is <{root.tag}>, not <annotation>")
    boxes = [_parse_box(element) for element in root.iterfind("object")]
    try:
        declared_size = _get_number(root, "size/height"), _get_number(root, "size/width")
    except ValueError:  # The size is optional, because the image header has it.
        declared_size = None
    return Annotation(display_name, boxes, declared_size, are_normalized([box.coordinates for box in boxes]))


def _parse_box(element: Any) -> RawBox:
    x0, y0, x1, y1 = (_get_number(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax"))
    is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    class_name = normalize_unicode(_get_text(element, "name"))
    return RawBox(class_name, (x0, y0, x1, y1), "difficult" if is_difficult else "object")


def _parse_xml(content: bytes) -> Any:
    """Return the root element. A declared encoding is decoded in Python, because Expat lacks multibyte code pages."""
    declaration = _ENCODING_DECLARATION_PATTERN.match(content)
    if declaration is None:
        return ElementTree.fromstring(content)
    encoding = declaration[1].decode().lower()
    # Windows programs declare GB2312 but write its superset.
    return ElementTree.fromstring(content.decode("gb18030" if encoding == "gb2312" else encoding))


def _get_text(element: Any, path: str) -> str:
    text = (element.findtext(path) or "").strip()
    if not text:
        raise ValueError(f"an object has no {path}")
    return text


def _get_number(element: Any, path: str) -> float:
    """Return the number at `path`, accepting a decimal comma."""
    return float(_get_text(element, path).replace(",", "."))
