"""Writing the CSV or JSON file of `--out` without losing the user's file or an earlier result.

A CSV file has no metadata, and a corrected copy has the same columns as the original. So the SHA-256 digest of each
output is stored in a hidden file beside it, and only a file that still has that digest is replaced.
"""

import csv
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from vcjax.console import get_logger
from vcjax.errors import VcjaxError, format_truncated_list
from vcjax.files import get_digest_path, get_hidden_sibling, open_atomic, read_json

logger = get_logger(__name__)

_PATH_COLUMNS = ("path", "query", "gallery")


def check_replaceable(path: Path) -> None:
    """Raise `VcjaxError` unless `path` is absent, empty, or an unmodified output of `write_output`."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    digest_path = get_digest_path(path)
    if not (path.is_file() and digest_path.is_file() and _compute_digest(path).encode() in digest_path.read_bytes()):
        raise VcjaxError(
            f"--out would replace {path}, which may hold labels: vcjax did not write it, or it was edited or used "
            "for training since. Choose another --out, or delete the file."
        )


def write_output(path: Path, write: Callable[[IO[str]], object], failures: Sequence[VcjaxError]) -> bool:
    """Atomically replace `path` with the text that `write` produces.

    If some input failed and the existing file has images that the new text lacks, the existing file is kept, and
    the new text goes to `STEM.incomplete.SUFFIX`.

    Args:
        path: A `.csv` file with a header row, or a COCO `.json` file.
        write: Writes the content to an open text file.
        failures: The errors of unreadable inputs. `write` may append to it.

    Returns:
        Whether `path` was written.

    Raises:
        VcjaxError: If the existing file is not an unmodified output of this function.
    """
    new_path = get_hidden_sibling(path.resolve(), f"new{path.suffix}")
    try:
        with open_atomic(new_path) as file:
            write(file)
        check_replaceable(path)  # again, because inference may have taken hours
        if failures and path.exists() and path.stat().st_size:
            new_images = _read_image_paths(new_path)
            if lost_images := sorted(_read_image_paths(path) - new_images):
                logger.warning(
                    f"{path} is unchanged, because the new results lack {format_truncated_list(lost_images)}."
                )
                if new_images:
                    incomplete_path = path.with_suffix(f".incomplete{path.suffix}")
                    check_replaceable(incomplete_path)
                    _commit_output(new_path, incomplete_path)
                    logger.warning(f"The new results are in {incomplete_path}")
                return False
        _commit_output(new_path, path)
        return True
    finally:
        new_path.unlink(missing_ok=True)


def _commit_output(source: Path, target: Path) -> None:
    """Move `source` to `target`. Both digests are stored first, so `target` stays replaceable after any crash."""
    with open_atomic(get_digest_path(target)) as file:
        file.writelines(f"{_compute_digest(path)}\n" for path in (source, target) if path.exists())
    source.replace(target.resolve())


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_image_paths(path: Path) -> set[str]:
    if path.suffix.lower() == ".json":
        return {image["file_name"] for image in read_json(path)["images"]}
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        return {row[column] for row in csv.DictReader(file) for column in _PATH_COLUMNS if column in row}
