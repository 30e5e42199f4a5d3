"""Groups of records that must stay in one split, as determined by their names and metadata."""

import collections
import re
from collections.abc import Hashable, Iterable, Sequence

import scipy  # loads a submodule on first use; inference needs none

from vcjax.data.records import Record
from vcjax.errors import VcjaxError

_ROBOFLOW_NAME = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]+\.\w+$")
_MAX_AUGMENTED_COPIES = 50  # Roboflow's limit; a name with more files is a generic one, such as `image_jpg`


def merge_by_keys(keys: Sequence[Iterable[Hashable]]) -> list[list[int]]:
    """Partition items into the sets that are connected by common keys, directly or transitively.

    Args:
        keys: The keys of each item.

    Returns:
        The sorted indices of each set, ordered by their first index.
    """
    sets = scipy.cluster.hierarchy.DisjointSet(range(len(keys)))
    first_indices: dict[Hashable, int] = {}
    for index, item_keys in enumerate(keys):
        for key in item_keys:
            sets.merge(index, first_indices.setdefault(key, index))
    return sorted(sorted(members) for members in sets.subsets())


def get_group_keys(records: Sequence[Record], pattern: str | None, include_split_groups: bool) -> list[list[Hashable]]:
    """Compute the keys of the groups that each record belongs to.

    Args:
        records: All records of a dataset.
        pattern: `data.group_pattern`, a regular expression whose match in a record's name is a key, or None.
        include_split_groups: Whether to include `Record.split_groups`, as a random split does.

    Returns:
        The keys of each record, for `merge_by_keys`.

    Raises:
        VcjaxError: If `pattern` does not match the name of a record.
    """
    sources = [_get_augmentation_source(record) for record in records]
    source_counts = collections.Counter(sources)
    keys: list[list[Hashable]] = []
    for record, source in zip(records, sources, strict=True):
        pairs = [
            ("group", record.group),
            ("pattern", _match_pattern(pattern, record.name)),
            ("source", source if source_counts[source] <= _MAX_AUGMENTED_COPIES else None),
            *(("split_group", name) for name in record.split_groups if include_split_groups),
        ]
        keys.append([pair for pair in pairs if pair[1] is not None])
    return keys


def get_roboflow_name(name: str) -> str | None:
    """Extract a Roboflow file name, `NAME.rf.HASH.EXT`, which identifies an image across datasets.

    Args:
        name: The name of a record.

    Returns:
        The file name without directories, or None if it has another form.
    """
    match = _ROBOFLOW_NAME.search(name)
    return match.group() if match else None


def _get_augmentation_source(record: Record) -> Hashable:
    """Return a key for the original of a Roboflow augmentation, or None for any other record.

    The key includes an image-level label, because every class directory may number its files from 1.
    """
    match = _ROBOFLOW_NAME.search(record.name)
    return match and (match.group(1), None if record.size else record.label)


def _match_pattern(pattern: str | None, name: str) -> Hashable:
    """Return the capture groups of `pattern` in `name`, or the whole match if it has none."""
    if pattern is None:
        return None
    match = re.search(pattern, name)
    if match is None:
        raise VcjaxError(f"data.group_pattern={pattern!r} does not match {name!r}; it must match every image.")
    return match.groups() or match.group()
