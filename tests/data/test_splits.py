"""Stratified and official splits. test_leakage.py covers near duplicates and video frames."""

import collections
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vcjax import VcjaxError
from vcjax.config.data import DataConfig
from vcjax.data.duplicates import Signatures
from vcjax.data.records import Record
from vcjax.data.splits import split_records

OFFICIAL_SPLITS = ["train"] * 6 + ["val"] * 2 + ["test"] * 2


def split_labels(labels, groups=None, digests=None, official_splits=None, **config):
    """Split one record per label. Record i is named `cam{i % 5}_{i}.jpg`, and `config` holds `DataConfig` fields."""
    unset = [None] * len(labels)
    rows = zip(labels, official_splits or unset, groups or unset, strict=True)
    records = [Record(f"cam{index % 5}_{index}.jpg", None, *row) for index, row in enumerate(rows)]
    signatures = Signatures.from_digests(digests or [str(index) for index in range(len(labels))])
    return split_records(records, signatures, DataConfig(**config))


@given(st.lists(st.integers(3, 60), min_size=2, max_size=5), st.integers(0, 99))
def test_random_split_is_stratified_by_class(class_sizes, seed):
    labels = np.arange(len(class_sizes)).repeat(class_sizes).tolist()
    split = split_labels(labels, split_seed=seed)
    assert sorted(itertools.chain(*split.values())) == list(range(len(labels)))
    for name, fraction in {"train": 0.6, "val": 0.2, "test": 0.2}.items():
        counts = collections.Counter(labels[index] for index in split[name])
        for label, class_size in enumerate(class_sizes):
            assert counts[label] >= 1
            assert abs(counts[label] - fraction * class_size) < 1.5


@given(st.integers(0, 999))
def test_random_split_keeps_groups_and_exact_duplicates_together(seed):
    labels, groups, digests = (
        np.random.default_rng([seed, value_count]).integers(0, value_count, 80).tolist() for value_count in (3, 70, 200)
    )
    split = split_labels(labels, groups, digests)
    assert sum(map(len, split.values())) == 80
    for keys in (groups, digests):
        keys_by_split = [{keys[index] for index in indices} for indices in split.values()]
        assert sum(map(len, keys_by_split)) == len(set(keys))


def test_random_split_is_determined_by_seed():
    labels = [0, 1] * 20
    assert split_labels(labels) == split_labels(labels)
    assert split_labels(labels) != split_labels(labels, split_seed=1)


def test_random_split_group_pattern_keeps_matches_together():
    split = split_labels([0, 1] * 20, group_pattern=r"^(cam\d+)_")
    camera_counts = [len({index % 5 for index in indices}) for indices in split.values()]
    assert camera_counts == [3, 1, 1]


def test_random_split_group_pattern_without_match_raises():
    with pytest.raises(VcjaxError, match=r"does not match 'cam0_0\.jpg'"):
        split_labels([0, 1] * 20, group_pattern="track")


def test_official_split_drops_training_duplicate_of_test_image(capsys):
    actual = split_labels([0, 1] * 5, digests=list("abcdefghia"), official_splits=OFFICIAL_SPLITS)
    assert actual == {"train": [1, 2, 3, 4, 5], "val": [6, 7], "test": [8, 9]}
    assert "cam0_0.jpg" in capsys.readouterr().err


def test_random_split_ignores_official_splits():
    assert split_labels([0, 1] * 5, official_splits=OFFICIAL_SPLITS, split="random") == split_labels([0, 1] * 5)


def test_official_split_with_only_train_falls_back_to_random():
    assert split_labels([0, 1] * 5, official_splits=["train"] * 10) == split_labels([0, 1] * 5)


def test_random_split_one_image_per_class_raises():
    with pytest.raises(VcjaxError, match="No image is left for evaluation"):
        split_labels([0, 1])


def test_official_split_without_training_images_raises():
    with pytest.raises(VcjaxError, match="no training images"):
        split_labels([0, 1], official_splits=["test", "test"])
