"""Splitting a dataset into train, val and test without data leakage."""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vcjax.config.data import DataConfig
from vcjax.console import get_logger
from vcjax.data import sequences
from vcjax.data.duplicates import Signatures
from vcjax.data.groups import get_group_keys, merge_by_keys
from vcjax.data.neighbors import NEIGHBOR_COUNT
from vcjax.data.records import NO_LABEL, SPLITS, Record
from vcjax.errors import VcjaxError, format_truncated_list

logger = get_logger(__name__)

Split = dict[str, list[int]]

# A scene with at least this fraction of a class, and this many of its images, is too large for a single split.
_LONG_SCENE_FRACTION = 0.4
_LONG_SCENE_COUNT = 10


class _Unit(NamedTuple):
    """The indices of records that are assigned to a split together, and the strata that they count toward."""

    indices: list[int]
    strata: list[int]


def split_records(
    records: Sequence[Record], signatures: Signatures, config: DataConfig, by_identity: bool = False
) -> Split:
    """Split records so that no group and no pair of duplicates spans two splits.

    Args:
        records: The readable records of a dataset.
        signatures: The signatures of their images.
        config: Selects the dataset's official splits or a stratified random split.
        by_identity: Whether all images of an identity must be in one split.

    Returns:
        The sorted indices in each of `SPLITS`. Records that would cause data leakage are in none.

    Raises:
        VcjaxError: If no image is left for training, or none for evaluation.
    """
    is_random = is_random_split(records, config)
    keys = get_group_keys(records, config.group_pattern, include_split_groups=is_random)
    for record_keys, record, digest in zip(keys, records, signatures.digests, strict=True):
        record_keys.append(digest)
        if by_identity and record.identity:
            record_keys.append(("identity", record.identity))
    groups = merge_by_keys(keys)
    if is_random:
        split = _split_randomly(records, signatures, groups, config, by_identity)
    else:
        split = _keep_official_split(records, signatures, groups)
    if not split["train"]:
        raise VcjaxError(
            "The dataset has no training images, or each one has a duplicate or a group member in a held-out split."
        )
    if not split["val"] and not split["test"]:
        if any(record.used_in_pretraining for record in records):
            cause = "the run that provides the initial weights was trained on them"
        elif by_identity:
            cause = "all images belong to one identity or group"
        else:
            cause = "every class has only one distinct image or group"
        raise VcjaxError(f"No image is left for evaluation: {cause}.")
    return {name: sorted(indices) for name, indices in split.items()}


def is_random_split(records: Sequence[Record], config: DataConfig) -> bool:
    """Check whether `split_records` splits at random instead of using the official splits.

    Args:
        records: The records of a dataset.
        config: The data configuration.

    Returns:
        True if `config.split` is `random`, or if no record is in an official val or test split.
    """
    return config.split == "random" or not any(record.split in ("val", "test") for record in records)


def get_reported_split(split_names: Sequence[str] | set[str]) -> str | None:
    """Select the split whose metrics are a run's result.

    Args:
        split_names: The names of the non-empty splits.

    Returns:
        `test` if it is available, else `val` if it is, else None.
    """
    return next((name for name in ("test", "val") if name in split_names), None)


def _keep_official_split(records: Sequence[Record], signatures: Signatures, groups: list[list[int]]) -> Split:
    """Use the official splits. A group or duplicate that spans splits stays only in the last, so test is intact."""
    split: Split = {name: [] for name in SPLITS}
    leaked, pretrained = [], []
    for group in groups:
        last_split = max((records[index].split or "train" for index in group), key=SPLITS.index)
        is_pretrained = _any_used_in_pretraining(records, group)
        for index in group:
            name = records[index].split or "train"
            if is_pretrained and name != "train":
                pretrained.append(index)
            elif is_pretrained or name == last_split:
                split[name].append(index)
            else:
                leaked.append(index)
    for name, later_splits in (("val", ["test"]), ("train", ["val", "test"])):
        references = [index for later_split in later_splits for index in split[later_split]]
        duplicates = _find_duplicates(split[name], references, signatures)
        removed = {index for group in groups if not duplicates.isdisjoint(group) for index in group}
        leaked += sorted(removed.intersection(split[name]))
        split[name] = [index for index in split[name] if index not in removed]
    _log_excluded(records, pretrained, "held-out images that the initial weights were trained on")
    _log_excluded(records, leaked, "images whose duplicate or group is in a held-out split")
    return split


def _split_randomly(
    records: Sequence[Record], signatures: Signatures, groups: list[list[int]], config: DataConfig, by_identity: bool
) -> Split:
    """Assign each scene to one split, except that a long scene is cut into contiguous blocks."""
    order = sequences.sort_by_name(records)
    ranks = np.argsort(order)
    scene_labels = signatures.label_scenes(order)
    groups = sorted(groups, key=lambda group: ranks[group].min())
    group_indices_by_scene = merge_by_keys([scene_labels[group].tolist() for group in groups])
    scenes = [[groups[index] for index in group_indices] for group_indices in group_indices_by_scene]
    strata = [0 if by_identity else record.label for record in records]
    # A detection record's label is its rarest class, which must not divide a sequence.
    classes = [0 if record.size else stratum for record, stratum in zip(records, strata, strict=True)]
    class_sizes = collections.Counter(classes)

    def is_long_scene(frames: list[int]) -> bool:
        counts = collections.Counter(classes[index] for index in frames)
        return any(
            count >= max(_LONG_SCENE_COUNT, _LONG_SCENE_FRACTION * class_sizes[label])
            for label, count in counts.items()
        )

    units, constant_scenes, long_scenes = [], [], []
    allowed_duplicates: set[int] = set()
    for scene in scenes:
        frames = list(itertools.chain(*scene))
        if len(scene) == 1 or not is_long_scene(frames):
            units.append(_Unit(frames, [strata[index] for index in frames]))
        elif not sequences.has_constant_pixels(frames, signatures):
            long_scenes.append(scene)
        elif sequences.has_constant_labels([records[index] for index in frames]):
            constant_scenes.append(scene)
            units.append(_Unit(frames, [strata[frames[0]]]))  # counts as one image
        else:  # the labels show that the frames differ, in details too small for a thumbnail
            long_scenes.append(scene)
            allowed_duplicates.update(frames)

    split = _assign_stratified(records, units, config)
    if constant_scenes and not (long_scenes or split["val"] or split["test"]):
        long_scenes = constant_scenes
        allowed_duplicates = {index for scene in constant_scenes for group in scene for index in group}
        split["train"] = [index for index in split["train"] if index not in allowed_duplicates]
        logger.warning("Each class is one constant scene, so the metrics apply to these scenes only.")
    for scene in long_scenes:
        _add_blocks(split, records, scene, classes, config)

    # The neighbor search can miss a duplicate only in a scene with more than `NEIGHBOR_COUNT` images.
    in_large_scene = np.bincount(scene_labels)[scene_labels] > NEIGHBOR_COUNT
    candidates = set(np.flatnonzero(in_large_scene).tolist()) - allowed_duplicates
    _remove_held_out_duplicates(split, records, signatures, candidates)
    excluded = set(range(len(records))).difference(*split.values())
    _log_excluded(records, sorted(excluded), "frames that are adjacent to or duplicate those of another split")
    return split


def _add_blocks(
    split: Split, records: Sequence[Record], scene: list[list[int]], classes: list[int], config: DataConfig
) -> None:
    """Add the groups of `scene` to `split`, as contiguous blocks within each of `classes`."""
    groups_by_class = collections.defaultdict(list)
    for group in scene:
        if _any_used_in_pretraining(records, group):
            split["train"] += group
        else:
            groups_by_class[classes[group[0]]].append(group)
    for sequence in groups_by_class.values():
        for name, indices in sequences.split_sequence(records, sequence, config.fractions).items():
            split[name] += indices


def _remove_held_out_duplicates(
    split: Split, records: Sequence[Record], signatures: Signatures, candidates: set[int]
) -> None:
    """Remove the held-out `candidates` that duplicate one in an earlier split, unless no labeled image would remain."""
    for name, earlier_splits in (("val", ["train"]), ("test", ["train", "val"])):
        queries = [index for index in split[name] if index in candidates]
        references = [index for earlier in earlier_splits for index in split[earlier] if index in candidates]
        duplicates = _find_duplicates(queries, references, signatures)
        remaining = [index for index in split[name] if index not in duplicates]
        if duplicates and all(records[index].label == NO_LABEL for index in remaining):
            logger.warning(f"Every {name} frame repeats an earlier one, so its metrics apply to these scenes only.")
        else:
            split[name] = remaining


def _assign_stratified(records: Sequence[Record], units: list[_Unit], config: DataConfig) -> Split:
    """Assign the shuffled `units`, largest first, each to the split that is furthest below its target for its strata.

    Units with a record that was used in pretraining are assigned first, to train. scikit-learn's `StratifiedGroupKFold`
    does not fit here: it makes only equal folds, and rejects classes smaller than the fold count.
    """
    fractions = dict(zip(SPLITS, config.fractions, strict=True))
    names = [name for name in ("train", "test", "val") if fractions[name] > 0]  # this order breaks ties
    totals = collections.Counter(stratum for unit in units for stratum in unit.strata)
    counts: dict[str, collections.Counter[int]] = {name: collections.Counter() for name in names}
    split: Split = {name: [] for name in SPLITS}

    units = sorted(units, key=lambda unit: min(unit.indices))
    units = [units[index] for index in np.random.default_rng(config.split_seed).permutation(len(units))]
    units.sort(key=lambda unit: (_any_used_in_pretraining(records, unit.indices), len(unit.indices)), reverse=True)
    for indices, strata in units:
        fill_ratios = [
            round(sum(counts[name][stratum] / totals[stratum] for stratum in strata) / fractions[name], 9)
            for name in names
        ]
        name = "train" if _any_used_in_pretraining(records, indices) else names[fill_ratios.index(min(fill_ratios))]
        counts[name].update(strata)
        split[name] += indices
    return split


def _any_used_in_pretraining(records: Sequence[Record], indices: list[int]) -> bool:
    return any(records[index].used_in_pretraining for index in indices)


def _find_duplicates(queries: list[int], references: list[int], signatures: Signatures) -> set[int]:
    """Return the indices in `queries` that have a duplicate among the indices in `references`."""
    has_duplicate = signatures.select(queries).has_duplicate_in(signatures.select(references))
    return set(itertools.compress(queries, has_duplicate))


def _log_excluded(records: Sequence[Record], indices: list[int], description: str) -> None:
    if indices:
        names = format_truncated_list([records[index].name for index in indices])
        logger.warning(f"Left out {len(indices):,} {description}: {names}.")
