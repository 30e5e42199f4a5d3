"""Listing the image files in directories."""

import enum
import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import filetype

from vcjax.data.decode import CAMERA_RAW_SUFFIXES, IMAGE_SUFFIXES, is_decodable
from vcjax.errors import VcjaxError
from vcjax.files import PathLike

Paths = PathLike | Iterable[PathLike]

_UNSUPPORTED_SUFFIXES = {
    *CAMERA_RAW_SUFFIXES,
    *(".dcm", ".emf", ".eps", ".exr", ".hdr", ".jxl", ".jxr", ".svg", ".svgz", ".wmf", ".xcf"),
    *(".264", ".265", ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mjpeg"),
    *(".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".webm", ".wmv"),
}
_ANNOTATION_SUFFIXES = {".csv", ".json", ".txt", ".xml", ".yaml", ".yml"}
"""Files with these suffixes are not opened, because a dataset may have one per image."""
_SUPPORTED_MIME_TYPES = {
    f"image/{name}" for name in ("apng", "avif", "bmp", "gif", "heic", "jpeg", "jpx", "png", "tiff", "webp")
}
_HEADER_BYTES = 8192


class FileKind(enum.Enum):
    """The category of a file in an input directory."""

    IMAGE = enum.auto()
    """An image in a supported format. It may still be corrupt."""
    UNSUPPORTED_MEDIA = enum.auto()
    """A video, or an image in a format that has no decoder."""
    OTHER = enum.auto()


def classify_file(path: Path) -> FileKind:
    """Classify a file by its suffix or, if that is missing or unknown, by its content.

    Args:
        path: The file to classify.

    Returns:
        Its category.
    """
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return FileKind.IMAGE
    if suffix in _UNSUPPORTED_SUFFIXES:
        return FileKind.UNSUPPORTED_MEDIA
    if suffix in _ANNOTATION_SUFFIXES or not path.is_file():
        return FileKind.OTHER
    try:
        header = _read_header_bytes(path)
    except OSError:  # without a suffix it may be an image, and decoding will report the error
        return FileKind.OTHER if suffix else FileKind.IMAGE
    # Text has no NUL byte, but can match a short signature: "BMW" starts with that of BMP.
    mime_type = (filetype.guess_mime(header) or "") if b"\0" in header else ""
    if mime_type in _SUPPORTED_MIME_TYPES or is_decodable(path):
        return FileKind.IMAGE
    return FileKind.UNSUPPORTED_MEDIA if mime_type.startswith(("image/", "video/")) else FileKind.OTHER


def is_image(path: Path) -> bool:
    """Return whether `path` has the suffix or the content of an image in a supported format."""
    return classify_file(path) is FileKind.IMAGE


def _read_header_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def _is_run_directory(directory: Path) -> bool:
    """Return whether `directory` has a `run.json` with vcjax's version key. Other tools use that file name too."""
    run_file = directory / "run.json"
    return run_file.is_file() and b'"vcjax_version"' in _read_header_bytes(run_file)


def normalize_unicode(name: str) -> str:
    """Normalize a file or class name, so that it is equal on all systems. macOS stores accents decomposed.

    Args:
        name: The name in any Unicode normalization form.

    Returns:
        The name in NFC form.
    """
    return unicodedata.normalize("NFC", name)


def _list_visible_entries(directory: Path) -> list[os.DirEntry[str]]:
    """Return the entries of `directory` in name order, without hidden ones and macOS metadata."""
    with os.scandir(directory) as entries:
        visible = [entry for entry in entries if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    return sorted(visible, key=lambda entry: entry.name)


def list_subdirectories(directory: Path) -> list[Path]:
    """List the subdirectories that may contain data.

    Args:
        directory: The parent directory.

    Returns:
        The paths in name order, without hidden directories and without run directories, whose figures are not data.
    """
    subdirectories = (Path(entry) for entry in _list_visible_entries(directory) if entry.is_dir())
    return [path for path in subdirectories if not _is_run_directory(path)]


def _list_files(directory: Path) -> list[Path]:
    return [Path(entry) for entry in _list_visible_entries(directory) if not entry.is_dir()]


def list_images(directory: Path) -> list[Path]:
    """List the images in a directory, without recursion.

    Args:
        directory: The directory to list.

    Returns:
        The visible files that satisfy `is_image`, in name order.
    """
    return [path for path in _list_files(directory) if is_image(path)]


def walk_files(directory: Path, _ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Iterate recursively over the visible files. Symlinks are followed unless they form a cycle.

    Args:
        directory: The root of the search.

    Yields:
        The files of `directory` in name order, then those under each of `list_subdirectories(directory)`.
    """
    resolved = directory.resolve()
    if resolved in _ancestors:
        return
    yield from _list_files(directory)
    for subdirectory in list_subdirectories(directory):
        yield from walk_files(subdirectory, _ancestors | {resolved})


def walk_images(directory: Path) -> Iterator[Path]:
    """Iterate recursively over the images in a directory.

    Args:
        directory: The root of the search.

    Returns:
        An iterator over the files of `walk_files` that satisfy `is_image`.
    """
    return (path for path in walk_files(directory) if is_image(path))


def image_files(paths: Paths) -> list[str]:
    """Expand directories into the images under them.

    Videos and images in unsupported formats are included, so that decoding reports them by name.

    Args:
        paths: One path or several, to files or directories.

    Returns:
        `paths` as strings, with each directory replaced by its files, recursively.

    Raises:
        VcjaxError: If a directory contains no images.
    """
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    files = []
    for path in paths:
        if not Path(path).is_dir():
            files.append(os.fspath(path))
            continue
        matches = [str(file) for file in walk_files(Path(path)) if classify_file(file) is not FileKind.OTHER]
        if not matches:
            raise VcjaxError(f"There are no images in {path}.")
        files += matches
    return files
