"""Size limits and file access that the annotation readers have in common."""

import codecs
import contextlib
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import scipy.io

from vcjax.console import get_logger
from vcjax.data.label_maps import assign_identity_labels
from vcjax.data.records import Dataset, Record
from vcjax.errors import VcjaxError

logger = get_logger(__name__)

UNSUPPORTED_MEDIA_WARNING = "Skipped videos and images in unsupported formats"

MAX_DATASET_FILE_BYTES = 1_000_000_000
"""The size limit of a file that annotates many images, such as a manifest or a COCO file."""
MAX_SIDECAR_FILE_BYTES = 2_000_000
"""The size limit of a file that annotates one image, and of a YAML file."""

_MATLAB_ERRORS = (scipy.io.matlab.MatReadError, zlib.error, OSError, ValueError, TypeError, LookupError, RuntimeError)


def check_file_size(path: Path, max_bytes: int) -> Path:
    """Check that an annotation file is within a size limit.

    Args:
        path: The file.
        max_bytes: The limit.

    Returns:
        `path`, for chaining.

    Raises:
        VcjaxError: If the file is larger than `max_bytes`.
    """
    size = path.stat().st_size
    if size > max_bytes:
        raise VcjaxError(
            f"{path} has {size / 1e6:,.1f} MB, and the limit for such annotations is {max_bytes / 1e6:,.0f} MB."
        )
    return path


def read_file_prefix(path: Path, byte_count: int = 2000) -> bytes:
    """Read the start of a file for format detection.

    Args:
        path: The file.
        byte_count: The number of bytes to read.

    Returns:
        The bytes without a byte order mark or NUL bytes, so that ASCII patterns also match UTF-16 text.
    """
    with path.open("rb") as file:
        content = file.read(byte_count).replace(b"\0", b"")
    return content.removeprefix(codecs.BOM_UTF8).removeprefix(codecs.BOM_UTF16_LE).removeprefix(codecs.BOM_UTF16_BE)


@contextlib.contextmanager
def open_matlab_file(path: Path) -> Iterator[dict[str, Any]]:
    """Load a `.mat` file, and attribute parsing errors in the `with` block to that file.

    Args:
        path: The file.

    Yields:
        The file's variables by name.

    Raises:
        VcjaxError: If the file is missing, too large or corrupt, or the block encounters a missing field or wrong type.
    """
    if not path.is_file():
        raise VcjaxError(f"The annotation file {path} is missing.")
    try:
        yield scipy.io.loadmat(check_file_size(path, MAX_DATASET_FILE_BYTES), simplify_cells=True)
    except _MATLAB_ERRORS as error:
        raise VcjaxError(f"{path} is corrupt or is not the expected file ({error!r}).") from error


def to_struct_list(structs: dict | list[dict]) -> list[dict]:
    """Convert a MATLAB struct array to a list.

    Args:
        structs: The array as loaded by SciPy, which returns a one-element array as the struct itself.

    Returns:
        One dict per struct.
    """
    return [structs] if isinstance(structs, dict) else list(structs)


def build_identity_dataset(layout: str, records: Sequence[Record], source: Path) -> Dataset:
    """Build a re-identification dataset with one class per identity.

    Args:
        layout: The name of the reader.
        records: Records that have an `identity`. Their `label` is replaced.
        source: The file or directory that was read, for the error message.

    Returns:
        The dataset.

    Raises:
        VcjaxError: If `records` is empty.
    """
    if not records:
        raise VcjaxError(f"{source} lists no images.")
    return assign_identity_labels(Dataset(layout, records, (), task="reid"))


def report_missing_images(present_count: int, annotated_count: int, directory: Path, example_name: str) -> None:
    """Log a warning if some annotated images are missing. A partial dataset is still loaded.

    Args:
        present_count: The number of annotated images that exist.
        annotated_count: The number of images that the annotations list.
        directory: The directory that should contain the images.
        example_name: The name of one expected image, for the error message.

    Raises:
        VcjaxError: If `present_count` is 0.
    """
    if present_count == 0:
        raise VcjaxError(
            f"{directory} contains none of the {annotated_count:,} annotated images, such as {example_name}."
        )
    if present_count < annotated_count:
        logger.warning(
            f"{directory} contains {present_count:,} of the {annotated_count:,} annotated images; the rest are skipped."
        )
