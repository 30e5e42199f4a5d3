"""The location of the cache, and atomic file writes that leave no partial file after a crash."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import platformdirs

from vcjax.errors import VcjaxError

PathLike = str | os.PathLike[str]
_MAX_NAME_BYTES = 255


def expand_home(path: PathLike) -> Path:
    """Expand a leading `~` to a home directory.

    Unlike `Path.expanduser`, this does not raise for a valid file name such as `~gate` that matches no user.

    Args:
        path: The path to expand.

    Returns:
        The expanded path.
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111


def get_cache_directory(name: str) -> Path:
    """Return a subdirectory of the cache, which is `VCJAX_CACHE` or else the platform's user cache directory.

    It is created if necessary, with access for the current user only, because the compilation cache holds code.

    Args:
        name: The subdirectory's relative path.

    Returns:
        Its absolute path.

    Raises:
        VcjaxError: If another user owns the subdirectory.
    """
    root = Path(os.environ.get("VCJAX_CACHE") or platformdirs.user_cache_dir("vcjax"))
    directory = root.expanduser().resolve() / name
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.name == "posix" and directory.stat().st_uid != os.geteuid():
        raise VcjaxError(
            f"The cache directory {directory} belongs to another user. Set VCJAX_CACHE to a directory that you own."
        )
    return directory


def fsync_file(file: IO[Any]) -> None:
    """Flush a file to disk, so that its content is durable before a rename or a checkpoint depends on it.

    Args:
        file: A file that is open for writing.
    """
    file.flush()
    os.fsync(file.fileno())


def get_hidden_sibling(path: Path, suffix: str) -> Path:
    """Return the path of a hidden auxiliary file in the same directory as `path`.

    Args:
        path: The main file, with the name NAME.
        suffix: The auxiliary file's suffix, without a dot.

    Returns:
        The path of `.NAME.suffix`. If that name would be too long, NAME is replaced by its SHA-256 digest.
    """
    name = f".{path.name}.{suffix}"
    if len(os.fsencode(name)) > _MAX_NAME_BYTES:
        name = f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()}.{suffix}"
    return path.with_name(name)


def get_digest_path(path: Path) -> Path:
    """Return the path of the hidden file whose digests mark `path` as an output that a command may overwrite.

    Args:
        path: An output file. Symlinks are resolved.

    Returns:
        The digest file's path, which need not exist.
    """
    return get_hidden_sibling(Path(os.path.realpath(path)), "vcjax")


@contextlib.contextmanager
def replace_file_atomically(path: Path) -> Iterator[Path]:
    """Write a file through a temporary file, which replaces it only if the context exits without an exception.

    Args:
        path: The file to create or replace. If it is a symlink, its target is replaced.

    Yields:
        The temporary path to write to.
    """
    path = Path(os.path.realpath(path))
    temporary_path = get_hidden_sibling(path, "partial")
    try:
        yield temporary_path
        with temporary_path.open("ab") as file:
            fsync_file(file)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextlib.contextmanager
def open_atomic(path: Path) -> Iterator[IO[str]]:
    """Open a text file for writing through `replace_file_atomically`.

    Args:
        path: The file to create or replace.

    Yields:
        A UTF-8 text stream without newline translation.
    """
    with (
        replace_file_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        yield file


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    """Write a JSON file atomically.

    Args:
        path: The file to create or replace.
        value: A JSON-serializable value.
        indent: The number of spaces per nesting level, or None for a single line.
    """
    with open_atomic(path) as file:
        file.write(json.dumps(value, indent=indent) + "\n")


def read_json(path: Path) -> Any:
    """Read a JSON file.

    Args:
        path: The file to read.

    Returns:
        The parsed value.

    Raises:
        VcjaxError: If the content is not valid JSON.
    """
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise VcjaxError(f"{path} is not valid JSON: {error}") from error
