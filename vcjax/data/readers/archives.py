"""Extraction of zip and tar archives into the cache."""

import collections
import hashlib
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from vcjax.console import get_logger
from vcjax.data.cache_directory import DEFAULT_LIMIT_BYTES, IMAGE_CACHE, CacheDirectory
from vcjax.data.decode import IMAGE_SUFFIXES, get_file_cache_key
from vcjax.data.listing import walk_files
from vcjax.data.records import get_canonical_split
from vcjax.errors import VcjaxError

logger = get_logger(__name__)

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_COMPRESSION_RATIO = 100
"""The limit on the extracted size, as a multiple of the archive's size."""
MIN_EXTRACTION_LIMIT_BYTES = 1 << 30
"""The extracted size that is allowed regardless of the compression ratio."""
MAX_NESTING_DEPTH = 3
"""The maximum number of archive levels inside the outermost archive."""

# Inner archives are extracted only if their total size exceeds that of the images by this factor.
_MIN_INNER_ARCHIVE_RATIO = 10
_DISK_BLOCK_BYTES = 4096  # The minimum disk usage of a file.
_CACHE = CacheDirectory("archives", "[0-9a-f]{32}")
_ARCHIVE_ERRORS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)
_MANUAL_EXTRACTION_HINT = "Extract it manually."


def extract_archive(archive: Path) -> Path:
    """Extract an archive and its inner archives into the cache, unless this version of it is already there.

    Args:
        archive: A file with one of `ARCHIVE_SUFFIXES`.

    Returns:
        The cache directory with the extracted files. It is not evicted until the process exits.

    Raises:
        VcjaxError: If the archive is corrupt, exceeds the size or nesting limit, has file names that are not UTF-8,
            or has a path or a link that points outside it.
    """
    key = hashlib.sha256(ascii(("utf-8", "nested", get_file_cache_key(archive))).encode()).hexdigest()[:32]

    def populate_entry(output_directory: Path) -> None:
        logger.info(f"Extracting {archive}")
        _Extractor(archive).extract(archive, output_directory, str(archive), depth=0)

    directory = _CACHE.acquire_until_exit(key).create_directory_once(populate_entry)
    # Evicting an archive's files invalidates the images decoded from them, so the image cache's limit also applies.
    _CACHE.evict(max(DEFAULT_LIMIT_BYTES, IMAGE_CACHE.get_limit()))
    return directory


class _Extractor:
    """Extracts an archive and its inner archives, with one size limit for all levels."""

    def __init__(self, outer_archive: Path) -> None:
        self._outer_archive = outer_archive
        self._remaining_bytes = max(MAX_COMPRESSION_RATIO * outer_archive.stat().st_size, MIN_EXTRACTION_LIMIT_BYTES)

    def extract(self, archive: Path, directory: Path, display_name: str, depth: int) -> None:
        """Extract `archive`, which is nested in `depth` other archives, into the empty `directory`."""
        if depth > MAX_NESTING_DEPTH:
            raise VcjaxError(
                f"{display_name} is nested in more than {MAX_NESTING_DEPTH} archives. {_MANUAL_EXTRACTION_HINT}"
            )
        try:
            self._write_members(archive, directory, display_name)
            wrappers = {}
            for inner_archive in _list_inner_archives(directory):
                inner_name = f"{display_name}/{inner_archive.relative_to(directory).as_posix()}"
                # Replace the archive with a directory of the same name, which cannot collide with another member.
                moved_archive = Path(tempfile.mkdtemp(dir=directory), inner_archive.name)
                inner_archive.rename(moved_archive)
                inner_archive.mkdir()
                self.extract(moved_archive, inner_archive, inner_name, depth + 1)
                shutil.rmtree(moved_archive.parent)
                wrappers[inner_archive] = _get_wrapper_directory(inner_archive)
            _rename_extracted_directories(wrappers)
        except UnicodeDecodeError:
            raise VcjaxError(f"{display_name} has file names that are not UTF-8. {_MANUAL_EXTRACTION_HINT}") from None
        except _ARCHIVE_ERRORS as error:
            raise VcjaxError(f"Cannot extract {display_name}: {str(error).splitlines()[0]}") from error

    def _write_members(self, archive: Path, directory: Path, display_name: str) -> None:
        self._check_size(_read_declared_size(archive))
        for name, size, content in _iterate_members(archive, display_name):
            path = PureWindowsPath(name)  # Treats both slashes and backslashes as separators.
            if path.anchor or ".." in path.parts:
                raise VcjaxError(f"{display_name} contains {name!r}, which points outside the archive.")
            disk_usage = max(size, _DISK_BLOCK_BYTES)
            self._check_size(disk_usage)
            self._remaining_bytes -= disk_usage
            target = directory.joinpath(*path.parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(content, file)

    def _check_size(self, byte_count: int) -> None:
        if byte_count > self._remaining_bytes:
            raise VcjaxError(
                f"{self._outer_archive} decompresses to over {MAX_COMPRESSION_RATIO} times its size. "
                f"{_MANUAL_EXTRACTION_HINT}"
            )


def _list_inner_archives(directory: Path) -> list[Path]:
    """Return the archives under `directory` if they are most of its data. Archives next to images may be backups."""
    files = list(walk_files(directory))
    inner_archives = [path for path in files if path.name.lower().endswith(ARCHIVE_SUFFIXES)]
    if not inner_archives:
        return []
    archive_bytes = sum(path.stat().st_size for path in inner_archives)
    image_bytes = sum(path.stat().st_size for path in files if path.suffix.lower() in IMAGE_SUFFIXES)
    return inner_archives if archive_bytes > _MIN_INNER_ARCHIVE_RATIO * image_bytes else []


def _strip_archive_suffix(path: Path) -> Path:
    suffix = next(suffix for suffix in ARCHIVE_SUFFIXES if path.name.lower().endswith(suffix))
    return path.with_name(path.name[: -len(suffix)])


def _get_wrapper_directory(directory: Path) -> Path | None:
    """Return the only entry of an inner archive's `directory`, if that entry is a directory that may replace it."""
    entries = [path for path in directory.iterdir() if not path.name.startswith(".") and path.name != "__MACOSX"]
    if len(entries) != 1 or not entries[0].is_dir():
        return None
    # The split in an archive name such as `train.zip` must be preserved.
    split = get_canonical_split(_strip_archive_suffix(directory).name)
    return entries[0] if split in (None, get_canonical_split(entries[0].name)) else None


def _rename_extracted_directories(wrappers: dict[Path, Path | None]) -> None:
    """Rename each inner archive's directory: `a.zip/b/` to `b/` if `b` is its wrapper and unique, or else to `a/b/`.

    A directory whose new name already exists keeps the archive's name.
    """
    name_counts = collections.Counter(path.with_name(wrapper.name) for path, wrapper in wrappers.items() if wrapper)
    for directory, wrapper in wrappers.items():
        source, target = directory, _strip_archive_suffix(directory)
        if wrapper and (wrapper.name == target.name or name_counts[directory.with_name(wrapper.name)] == 1):
            source, target = wrapper, directory.with_name(wrapper.name)
        if not target.exists():
            source.rename(target)
            shutil.rmtree(directory, ignore_errors=True)


def _open_zip(archive: Path) -> zipfile.ZipFile:
    return zipfile.ZipFile(archive, metadata_encoding="utf-8")  # macOS writes UTF-8 names without setting the flag.


def _read_declared_size(archive: Path) -> int:
    """Return the disk usage of a zip file's members from its index, or 0 for a tar file, which has no index."""
    if archive.suffix.lower() != ".zip":
        return 0
    with _open_zip(archive) as zip_file:
        return sum(max(entry.file_size, _DISK_BLOCK_BYTES) for entry in zip_file.infolist())


def _iterate_members(archive: Path, display_name: str) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Yield the name, size and content of each file. A link yields its target's content, so no link is created."""
    if archive.suffix.lower() == ".zip":
        with _open_zip(archive) as zip_file:
            for entry in zip_file.infolist():
                if not entry.is_dir():
                    yield entry.filename, entry.file_size, zip_file.open(entry)
        return
    with tarfile.open(archive) as tar_file:
        for member in tar_file:
            try:
                content = tar_file.extractfile(member)
            except KeyError:
                raise VcjaxError(
                    f"{display_name} contains {member.name!r}, a link to a file outside the archive."
                ) from None
            if content is not None:
                yield member.name, content.raw.size, content  # type: ignore[attr-defined]
