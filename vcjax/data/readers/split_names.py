"""Parsing of directory names that denote splits, such as `valid`, `training_set` or `VisDrone2019-DET-val`."""

import collections
import functools
import re
from collections.abc import Iterable

from vcjax.data.records import get_canonical_split

_WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\da-zA-Z_]+")
_GENERIC_WORD_PATTERN = re.compile(r"(data)?(set)?|images?|imgs?|split|(19|20)\d\d")
_SPLIT_SYNONYMS = {"trainval": "train", "eval": "val", "evaluation": "val"}


@functools.lru_cache(4096)
def parse_split_name(name: str) -> tuple[str, tuple[str, ...]] | None:
    """Parse a directory name into a split and its qualifiers.

    Args:
        name: The directory name.

    Returns:
        The split and the remaining words that are not generic, such as `("train", ("seg",))` for `seg_train_set`.
        `None` unless the words of `name` denote exactly one split.
    """
    splits, qualifiers = set(), []
    for word in map(str.lower, _WORD_PATTERN.findall(name)):
        base = re.sub(r"(data)?(set)?$", "", word)
        if split := get_canonical_split(_SPLIT_SYNONYMS.get(base, base)):
            splits.add(split)
        elif not _GENERIC_WORD_PATTERN.fullmatch(word):
            qualifiers.append(word)
    return (splits.pop(), tuple(qualifiers)) if len(splits) == 1 else None


def find_split_names(sibling_names: Iterable[str]) -> dict[str, str]:
    """Select the names that denote splits among sibling directories.

    A qualified name such as `seg_train` denotes a split only if a sibling denotes another split, because
    `freight_train` is a class. If some siblings contain no split word, the two must also have equal qualifiers.

    Args:
        sibling_names: The names of directories with a common parent.

    Returns:
        A mapping from each name that denotes a split to that split.
    """
    names = set(sibling_names)
    parsed_names = {name: parsed for name in sorted(names) if (parsed := parse_split_name(name))}
    has_other_names = len(parsed_names) < len(names)
    splits_by_qualifiers = collections.defaultdict(set)
    for split, qualifiers in parsed_names.values():
        splits_by_qualifiers[qualifiers if has_other_names else ()].add(split)
    has_several_splits = any(len(splits) > 1 for splits in splits_by_qualifiers.values())
    return {name: split for name, (split, qualifiers) in parsed_names.items() if has_several_splits or not qualifiers}
