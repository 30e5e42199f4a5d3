"""Size-limited cache directories that several processes share, with least-recently-used eviction."""

import contextlib
import dataclasses
import functools
import os
import re
import shutil
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from vcjax.files import get_cache_directory, read_json, write_json

DEFAULT_LIMIT_BYTES = 20 * 10**9
"""The size limit for callers that have no `runtime.cache_gb`."""
_TEMPORARY_SUFFIX = r"\.partial|\.evicted|\.lock|-journal"  # SQLite writes the journal


class Lease:
    """Protection of a cache entry from eviction, until it is released or garbage-collected, or the process exits.

    As a context manager, it returns `path` and releases the lease on exit.

    Args:
        path: The entry, which need not exist yet.
        lock_path: A file that stays locked for the lifetime of the lease.
    """

    def __init__(self, path: Path, lock_path: Path) -> None:
        self.path = path
        lock = filelock.FileLock(lock_path, thread_local=False)
        lock.acquire()
        self.release = weakref.finalize(self, lock.release)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *exception: object) -> None:
        self.release()

    def lock_entry(self) -> filelock.BaseFileLock:
        """Return the lock that serializes the processes that write this entry."""
        return filelock.FileLock(f"{self.path}.lock")

    def create_directory_once(self, fill: Callable[[Path], object]) -> Path:
        """Create the entry atomically, unless it exists.

        Args:
            fill: A function that writes the entry's files into the empty directory that it receives.

        Returns:
            The entry's path.
        """
        with self.lock_entry():
            if not self.path.exists():
                partial_directory = Path(f"{self.path}.partial")
                _remove_path(partial_directory)
                partial_directory.mkdir()
                try:
                    fill(partial_directory)
                    partial_directory.rename(self.path)
                finally:
                    _remove_path(partial_directory)
                _mark_used(self.path)
        return self.path


@dataclasses.dataclass(frozen=True)
class CacheDirectory:
    """A subdirectory of the user's cache, whose entries are files or directories.

    Its limit is the largest with which any current entry was acquired, so a process with a smaller limit does not
    evict what a larger one admitted. Leases and the index of limits and sizes are kept in `state/NAME`.

    Attributes:
        name: The subdirectory's name.
        entry_pattern: A regular expression for entry names, with no capturing group. Other files are never removed,
            because `VCJAX_CACHE` may point at a directory that also holds the user's data.
    """

    name: str
    entry_pattern: str

    def acquire(self, entry_name: str, limit_bytes: int = 0) -> Lease:
        """Lease an entry and mark it as recently used.

        Args:
            entry_name: The name of the entry, which need not exist yet.
            limit_bytes: The directory's size limit is at least this while the entry exists.

        Returns:
            The lease.
        """
        with self._lock_index() as index:
            lock_path = self._get_state_directory() / f"{entry_name}.{uuid.uuid4().hex}.lease"
            lease = Lease(get_cache_directory(self.name) / entry_name, lock_path)
            metadata = index.setdefault(entry_name, {})
            metadata["limit"] = max(metadata.get("limit", 0), limit_bytes)
            _mark_used(lease.path)
        return lease

    def acquire_until_exit(self, entry_name: str) -> Lease:
        """Lease an entry for the lifetime of the process, for callers that return paths inside it.

        Args:
            entry_name: The name of the entry, which need not exist yet.

        Returns:
            The lease, which is the same object on every call for this entry.
        """
        return _acquire_once(self, get_cache_directory(self.name) / entry_name)

    def get_limit(self) -> int:
        """Return the largest `limit_bytes` with which any current entry was acquired."""
        with self._lock_index() as index:
            return _get_largest_limit(index)

    def evict(self, minimum_limit_bytes: int = 0, reserved_bytes: int = 0) -> None:
        """Remove abandoned temporary files, then the least recently used entries that exceed the limit.

        Leased entries count toward the limit and are never removed.

        Args:
            minimum_limit_bytes: The limit, unless an entry was acquired with a larger one.
            reserved_bytes: Space to leave for an entry that is about to be written.
        """
        with self._lock_index() as index:
            leased_names = self._collect_leases()
            entries = []
            for path in list(get_cache_directory(self.name).iterdir()):
                if re.fullmatch(self.entry_pattern, path.name):
                    entries.append(path)
                elif match := re.fullmatch(rf"\.?({self.entry_pattern})({_TEMPORARY_SUFFIX})", path.name):
                    # SQLite needs the journal of an existing database to roll back an interrupted transaction.
                    is_needed = match[2] == "-journal" and path.with_name(match[1]).exists()
                    if match[1] not in leased_names and not is_needed:
                        _remove_path(path)
            for name in index.keys() - leased_names - {entry.name for entry in entries}:
                del index[name]

            available_bytes = max(minimum_limit_bytes, _get_largest_limit(index)) - reserved_bytes
            for entry in sorted(entries, key=lambda entry: (entry.name not in leased_names, -entry.stat().st_mtime)):
                available_bytes -= _get_size(entry, index.setdefault(entry.name, {}))
                if available_bytes < 0 and entry.name not in leased_names:
                    # The rename keeps a crash from leaving an incomplete entry under a valid name.
                    _remove_path(entry.rename(f"{entry}.evicted"))
                    del index[entry.name]

    def _get_state_directory(self) -> Path:
        return get_cache_directory(f"state/{self.name}")

    @contextlib.contextmanager
    def _lock_index(self) -> Iterator[dict[str, dict[str, int]]]:
        """Lock the index against other processes, yield the metadata by entry name, and save any changes."""
        path = self._get_state_directory() / "index.json"
        with filelock.FileLock(path.with_suffix(".lock")):
            index = read_json(path) if path.exists() else {}
            yield index
            write_json(path, index, indent=None)

    def _collect_leases(self) -> set[str]:
        """Return the names of the leased entries, and remove the lock files of expired leases."""
        leased_names = set()
        for path in list(self._get_state_directory().glob("*.lease")):
            try:
                with filelock.FileLock(path, timeout=0):
                    pass
            except filelock.Timeout:
                leased_names.add(path.name.rsplit(".", 2)[0])
            else:
                path.unlink(missing_ok=True)
        return leased_names


IMAGE_CACHE = CacheDirectory("images", r"[0-9a-f]{32}(?:-streamed)?")


@functools.cache
def _acquire_once(directory: CacheDirectory, path: Path) -> Lease:
    return directory.acquire(path.name)


def _get_largest_limit(index: dict[str, dict[str, int]]) -> int:
    return max((metadata.get("limit", 0) for metadata in index.values()), default=0)


def _get_size(entry: Path, metadata: dict[str, int]) -> int:
    """Return the entry's size in bytes. `metadata` caches it by modification time, as an entry can have many files."""
    status = entry.stat()
    if not entry.is_dir():
        return status.st_size
    if metadata.get("mtime_ns") != status.st_mtime_ns:
        size = 0
        for path in entry.rglob("*"):
            with contextlib.suppress(FileNotFoundError):  # a download in progress renames its temporary file
                size += 0 if path.is_dir() else path.stat().st_size
        metadata.update(size=size, mtime_ns=status.st_mtime_ns)
    return metadata["size"]


def _mark_used(path: Path) -> None:
    """Set the modification time of `path`, which determines the eviction order, to the current time."""
    with contextlib.suppress(FileNotFoundError):
        os.utime(path, (time.time(),) * 2)  # the file system's clock is too coarse to order entries


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
