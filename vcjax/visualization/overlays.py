"""Overlays: copies of the input images with their detections drawn on them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from vcjax.data.decode import ImageFile, decode_image
from vcjax.files import replace_file_atomically
from vcjax.visualization import boxes
from vcjax.visualization.output_paths import get_output_paths

_SUFFIX = ".boxes.jpg"
_JPEG_COMMENT = b"Drawn by vcjax"


def is_overlay(path: Path) -> bool:
    """Return whether `write_overlays` wrote the file `path`."""
    if not path.name.endswith(_SUFFIX):
        return False
    try:
        with Image.open(path, formats=["JPEG"]) as image:
            return image.info.get("comment") == _JPEG_COMMENT
    except (OSError, Image.DecompressionBombError):
        return False


def get_overlay_paths(files: Sequence[str], output_directory: Path) -> dict[str, Path]:
    """Map each of `files` to its overlay's path. Raises `VcjaxError` if another file has one of those paths."""
    return get_output_paths(files, output_directory, _SUFFIX, is_overlay)


def write_overlays(
    images: Iterable[dict[str, Any]], overlay_paths: dict[str, Path], classes: Sequence[str], min_score: float | None
) -> Iterator[dict[str, Any]]:
    """Write the overlay of each image while iterating over a detector's results.

    Args:
        images: The result of `Run.detect`.
        overlay_paths: The result of `get_overlay_paths`.
        classes: The detector's class names.
        min_score: The lowest confidence to draw, or None for `DISPLAY_SCORE_THRESHOLD`.

    Yields:
        The items of `images`, unchanged, each after its overlay is written.
    """
    threshold = boxes.DISPLAY_SCORE_THRESHOLD if min_score is None else min_score
    for result in images:
        file = result["path"]
        rows = [row for row in result["objects"] if row["score"] >= threshold]
        overlay = boxes.draw_boxes(decode_image(file, ImageFile(Path(file))), rows, classes)
        overlay_paths[file].parent.mkdir(parents=True, exist_ok=True)
        with replace_file_atomically(overlay_paths[file]) as temporary_path:
            overlay.save(temporary_path, "JPEG", quality=90, comment=_JPEG_COMMENT)
        yield result
