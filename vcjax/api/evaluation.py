"""Selecting the images on which a run can be evaluated without data leakage."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from vcjax.api.seen_images import load_seen_signatures
from vcjax.data.dataset import DecodedDataset
from vcjax.data.groups import get_group_keys, get_roboflow_name, merge_by_keys
from vcjax.data.records import NO_LABEL, Dataset, Record
from vcjax.data.sources.registry import open_dataset
from vcjax.data.splits import get_reported_split, is_random_split
from vcjax.errors import VcjaxError, format_truncated_list
from vcjax.files import PathLike
from vcjax.runs.directory import RunDirectory, RunInfo, SavedSplit, SplitEntry
from vcjax.tasks.base import Scores
from vcjax.tasks.registry import get_task_class


class HeldOutSplit(NamedTuple):
    """The images to evaluate.

    Attributes:
        dataset: The whole dataset.
        split: The name of the evaluated split, or `all`.
        examples: The images of that split that the run has not seen.
        exclusions: The result keys that count the excluded and relabeled images.
    """

    dataset: Dataset
    split: str
    examples: DecodedDataset
    exclusions: dict[str, Any]


def add_split_metadata(scores: Scores, split: str, dataset: Dataset) -> Scores:
    """Return `scores` with the name of their `split`, and whether `dataset` is the synthetic demo."""
    return {"split": split, "demo": dataset.layout == "demo", **scores}


def summarize_unreadable_files(files: list[str]) -> dict[str, Any]:
    """Return the result keys that count and list the unreadable `files`."""
    return {"unreadable": len(files), "unreadable_files": files}


def load_held_out_split(
    run_directory: RunDirectory, checkpoint: str, data: PathLike | None, split: str | None = None
) -> HeldOutSplit:
    """Load a split without the images that a checkpoint was trained or selected on.

    Args:
        run_directory: The run.
        checkpoint: `last` or `best`.
        data: The dataset, or None for the run's own data and saved splits.
        split: The split to load; by default test, else val, else all images.

    Returns:
        The remaining images, with the run's label indices.

    Raises:
        VcjaxError: If the split is missing, has classes that the run lacks, or has no unseen image.
    """
    info, saved_split = run_directory.read_info(), run_directory.read_split()
    task_class = get_task_class(info.config.task)
    seen_splits = run_directory.get_seen_splits(checkpoint)
    seen_names = {entry.name for name in seen_splits for entry in saved_split[name]}
    counts = {}
    if data is None:
        dataset, split, examples = _load_saved_split(info, saved_split, split)
        counts["relabeled"] = _count_relabeled(saved_split[split], examples.records, task_class.uses_identities)
        if split in seen_splits:  # the caller asked for it by name
            seen_names = set()
    else:
        dataset = task_class.prepare_labels(open_dataset(data), info.config.data)
        split = _select_split({record.split for record in dataset.records if record.split}, split, dataset.source)
        records = [record for record in dataset.records if split in (None, record.split)]
        if not task_class.uses_identities:
            records = _map_to_run_labels(records, dataset, info.classes)
        examples = DecodedDataset.load(records, info.preprocessing, info.config.runtime.cache_gb)
        is_seen = examples.read_signatures().has_duplicate_in(load_seen_signatures(run_directory, checkpoint))
        roboflow_names = set(filter(None, map(get_roboflow_name, seen_names)))
        seen_names = {record.name for record in dataset.records if get_roboflow_name(record.name) in roboflow_names}
        seen_names.update(record.name for record in itertools.compress(examples.records, is_seen))

    seen_names = _extend_to_groups(seen_names, dataset.records, info)
    unseen = examples.select(index for index, record in enumerate(examples.records) if record.name not in seen_names)
    if not len(unseen):
        raise VcjaxError(
            f"The run has seen all {len(examples):,} of these images of {dataset.source}, or their duplicates or "
            "groups; none can be scored."
        )
    counts["seen_in_training"] = len(examples) - len(unseen)
    exclusions = counts | summarize_unreadable_files(examples.decoded.unreadable)
    return HeldOutSplit(dataset, split or "all", unseen, exclusions)


def _extend_to_groups(names: set[str], records: Sequence[Record], info: RunInfo) -> set[str]:
    """Return the names of all `records` that have a group or a vehicle identity in common with one of `names`.

    Identities are matched through their images, because their ids are not comparable across datasets.
    """
    keys = get_group_keys(records, None, include_split_groups=is_random_split(records, info.config.data))
    if get_task_class(info.config.task).uses_identities:
        keys = [[*record_keys, record.identity] for record_keys, record in zip(keys, records, strict=True)]
    groups = ([records[index].name for index in group] for group in merge_by_keys(keys))
    return {name for group in groups if not names.isdisjoint(group) for name in group}


def _select_split(available_splits: set[str], requested_split: str | None, source_name: str) -> str | None:
    if requested_split and requested_split not in available_splits:
        raise VcjaxError(f"{source_name} has no {requested_split} split.")
    return requested_split or get_reported_split(available_splits)


def _load_saved_split(
    info: RunInfo, saved_split: SavedSplit, requested_split: str | None
) -> tuple[Dataset, str, DecodedDataset]:
    """Load the images of one of the run's saved splits, with the labels that the data has now."""
    config, task_class = info.config, get_task_class(info.config.task)
    hint = "Name the data to score: vcjax eval RUN DATA."
    try:
        dataset = task_class.prepare_labels(open_dataset(info.data.source), config.data)
    except VcjaxError as error:
        raise VcjaxError(f"Cannot open the run's own data. {error} {hint}") from None
    split = str(_select_split({name for name, entries in saved_split.items() if entries}, requested_split, "The run"))
    entries = saved_split[split]

    def check_unchanged(changed_names: list[str]) -> None:
        if changed_names:
            raise VcjaxError(
                f"Some {split} images have changed or gone from {dataset.source}: "
                f"{format_truncated_list(changed_names)}. {hint}"
            )

    records_by_name = {record.name: record for record in dataset.records}
    check_unchanged([entry.name for entry in entries if entry.name not in records_by_name])
    records = [records_by_name[entry.name] for entry in entries]
    if task_class.uses_identities:
        if config.data.split == "random":  # evaluation sets belong to the official split
            records = [dataclasses.replace(record, evaluation_sets=()) for record in records]
    elif info.classes:
        records = _map_to_run_labels(records, dataset, info.classes)
    examples = DecodedDataset.load(records, info.preprocessing, config.runtime.cache_gb)
    digests = zip(entries, examples.decoded.digests, strict=True)
    check_unchanged([entry.name for entry, digest in digests if entry.digest != digest])
    return dataset, split, examples


def _count_relabeled(entries: Sequence[SplitEntry], records: Sequence[Record], uses_identities: bool) -> int:
    """Return how many `records` have another label or other boxes than their saved `entries`."""
    pairs = [(entry.restore_record(record), record) for entry, record in zip(entries, records, strict=True)]
    if not uses_identities:
        return sum(old.boxes != new.boxes if new.size else old.label != new.label for old, new in pairs)
    # Identity indices shift when one is added, so each saved identity is mapped to its most common current one.
    counts = collections.Counter((old.label, new.label) for old, new in pairs)
    return len(pairs) - sum({old: count for (old, _), count in reversed(counts.most_common())}.values())


def _map_to_run_labels(records: list[Record], dataset: Dataset, run_classes: Sequence[str]) -> list[Record]:
    """Convert the labels of `records` from indices into `dataset.classes` to indices into `run_classes`."""
    run_labels = {name: label for label, name in enumerate(run_classes)}
    for name in set(dataset.classes) - run_labels.keys():
        matches = [other for other in run_classes if name in _get_spellings(other) or other in _get_spellings(name)]
        if len(matches) == 1:
            run_labels[name] = run_labels[matches[0]]
    used_classes = {dataset.classes[label] for record in records for label in record.labels}
    if unknown_classes := sorted(used_classes - run_labels.keys()):
        raise VcjaxError(
            f"{dataset.source} has classes that the run does not know: {format_truncated_list(unknown_classes)}. "
            f"It knows {format_truncated_list(run_classes, 20)}."
        )
    label_map = {label: run_labels[name] for label, name in enumerate(dataset.classes) if name in run_labels}
    label_map[NO_LABEL] = NO_LABEL
    return [
        dataclasses.replace(
            record,
            label=label_map[record.label],
            boxes=tuple(box._replace(label=label_map[box.label]) for box in record.boxes),
        )
        for record in records
    ]


def _get_spellings(name: str) -> set[str]:
    """Return the forms of a class `name` as a directory (`Ram C/V`) and in a Roboflow export (`wheelers (CNG)`)."""
    directory_names = {name.partition("/")[0], *(name.replace("/", separator) for separator in ("-", "_", " ", ""))}
    return directory_names | {re.sub(r"[()]", "-", name)}
