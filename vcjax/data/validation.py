"""Dataset warnings and duplicate reports, which `vcjax check` prints and training logs before it starts."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from vcjax.data.duplicates import Signatures
from vcjax.data.records import Record
from vcjax.errors import format_truncated_list, format_warning_lines


def find_duplicate_sets(
    records: Sequence[Record], signatures: Signatures, classes: Sequence[str]
) -> dict[str, list[dict[str, Any]]]:
    """Find and describe the sets of duplicate images.

    Args:
        records: The readable records of a dataset.
        signatures: The signatures of their images.
        classes: The class names, indexed by label.

    Returns:
        A list of sets under each of the keys `exact` and `near`. A set has `files`, `splits`, `labels`, `across_splits`
        and `across_labels`. Sets that span splits come first, then those with conflicting labels.
    """

    def describe_set(indices: list[int]) -> dict[str, Any]:
        members = [records[index] for index in indices]
        labels = [frozenset(record.labels) for record in members]
        splits = sorted({record.split for record in members if record.split})
        return {
            "files": [record.name for record in members],
            "splits": splits,
            "labels": sorted(classes[label] for label in frozenset().union(*labels)),
            "across_splits": len(splits) > 1,
            "across_labels": len(set(labels)) > 1,
        }

    def get_severity(duplicate_set: dict[str, Any]) -> tuple[bool, bool]:
        return duplicate_set["across_splits"], duplicate_set["across_labels"]

    sets_by_type = {"exact": signatures.find_exact_duplicates(), "near": signatures.find_near_duplicates()}
    return {
        duplicate_type: sorted(map(describe_set, sets), key=get_severity, reverse=True)
        for duplicate_type, sets in sets_by_type.items()
    }


def collect_warnings(records: Sequence[Record], classes: Sequence[str]) -> dict[str, list[str]]:
    """Find groups that span official splits, and class names that differ only in case or whitespace.

    Args:
        records: The records of a dataset.
        classes: Its class names.

    Returns:
        The warnings that apply, in the format of `Dataset.warnings`.
    """
    leaking_groups = _find_conflicts((group, record.split) for record in records for group in record.split_groups)
    spellings = _find_conflicts((" ".join(name.casefold().split()), name) for name in classes)
    group_names = [group.removeprefix("group ") for group in leaking_groups]
    class_names = [" / ".join(sorted(variants)) for variants in spellings.values()]
    # These descriptions are keys in the JSON output of `vcjax check`.
    warnings = {
        "Groups that are in several of the data's own splits": group_names,
        "Classes whose names differ in case or spaces alone": class_names,
    }
    return {description: names for description, names in warnings.items() if names}


def _find_conflicts(pairs: Iterable[tuple[str, Any]]) -> dict[str, set[Any]]:
    """Group (key, value) `pairs` by key, and return the keys that have several distinct values."""
    values_by_key = collections.defaultdict(set)
    for key, value in pairs:
        values_by_key[key].add(value)
    return {key: values for key, values in values_by_key.items() if len(values) > 1}


def format_conflict_counts(duplicate_sets: Sequence[dict[str, Any]]) -> str:
    """Format how many sets of duplicates span splits, and how many have conflicting labels.

    Args:
        duplicate_sets: One of the lists that `find_duplicate_sets` returns.

    Returns:
        Text such as `2 across splits, 0 across labels`.
    """
    across_splits = sum(duplicate_set["across_splits"] for duplicate_set in duplicate_sets)
    across_labels = sum(duplicate_set["across_labels"] for duplicate_set in duplicate_sets)
    return f"{across_splits:,} across splits, {across_labels:,} across labels"


def format_validation_summary(duplicates: dict[str, list[dict[str, Any]]], warnings: dict[str, list[str]]) -> list[str]:
    """Format the results of dataset validation.

    Args:
        duplicates: The result of `find_duplicate_sets`.
        warnings: Warnings in the format of `Dataset.warnings`.

    Returns:
        One line per warning, then one per type of duplicate that occurs.
    """
    lines = format_warning_lines(warnings)
    for duplicate_type, sets in duplicates.items():
        if not sets:
            continue
        file_lists = [f"[{format_truncated_list(duplicate_set['files'], 3)}]" for duplicate_set in sets]
        counts = f"{len(sets):,}; {format_conflict_counts(sets)}"
        lines.append(f"Sets of {duplicate_type} duplicates ({counts}): {format_truncated_list(file_lists, 3)}.")
    return lines
