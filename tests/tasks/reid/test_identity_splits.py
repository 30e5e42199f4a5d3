"""Identity-disjoint splits, and the query/gallery splits of VehicleID."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import write_vehicleid
from vcjax import VcjaxError
from vcjax.config.data import DataConfig
from vcjax.data.duplicates import Signatures
from vcjax.data.records import Record
from vcjax.data.sources.registry import open_dataset
from vcjax.tasks.reid.data import build_query_gallery_splits, split_identities

PAIR_LABELS = [0, 0, 1, 1, 2, 2, 3, 3]


def make_records(labels, official_splits=None, cameras=None):
    unset = [None] * len(labels)
    rows = zip(labels, official_splits or unset, cameras or unset, strict=True)
    return [
        Record(str(index), None, label, split, identity=str(label), camera=camera)
        for index, (label, split, camera) in enumerate(rows)
    ]


def split_by_identity(records, digests=None, **config):
    signatures = Signatures.from_digests(digests or [record.name for record in records])
    return split_identities(records, signatures, DataConfig(**config))


def build_splits(records):
    return build_query_gallery_splits(records, digests=[record.name for record in records])


@pytest.fixture(scope="module")
def vehicleid_test_records(tmp_path_factory):
    dataset = open_dataset(write_vehicleid(tmp_path_factory.mktemp("vehicleid")))
    return [record for record in dataset.records if record.split == "test"]


@given(st.lists(st.integers(2, 9), min_size=12, max_size=40), st.integers(0, 99))
def test_random_split_has_disjoint_identities_and_images(image_counts, seed):
    labels = np.arange(len(image_counts)).repeat(image_counts).tolist()
    digests = [str(index % (len(labels) - 1)) for index in range(len(labels))]  # the last duplicates the first
    split = split_by_identity(make_records(labels), digests, split_seed=seed)
    assert sorted(itertools.chain(*split.values())) == list(range(len(labels)))
    for keys in (labels, digests):
        assert sum(len({keys[index] for index in indices}) for indices in split.values()) == len(set(keys))
    assert abs(len(split["train"]) - 0.6 * len(labels)) <= 18
    assert split["val"]
    assert split["test"]


def test_official_split_with_overlapping_identity_raises():
    records = make_records(PAIR_LABELS * 2, ["train"] * 15 + ["test"])
    with pytest.raises(VcjaxError, match="also in a held-out one: 3"):
        split_by_identity(records)


def test_random_split_accepts_overlapping_official_splits():
    records = make_records(PAIR_LABELS * 2, ["train"] * 15 + ["test"])
    assert len(split_by_identity(records, split="random")["test"]) == 4


def test_official_split_drops_identity_with_duplicate_of_test_image():
    records = make_records(PAIR_LABELS, ["train"] * 6 + ["test"] * 2)
    assert split_by_identity(records, digests=list("abcdefga"))["train"] == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("labels", "cameras", "message"),
    [
        ([0, 0, 0, 0, 2, 2], None, "requires at least two identities"),
        ([0, 1, 2, 3, 4, 4], None, "one with two images"),
        ([0, 0, 1, 1, 2, 3], None, "has a match among the other images"),
        ([0, 0, 1, 1, 2, 2], "ababaa", "has a match from another camera"),
    ],
)
def test_official_split_without_triplet_or_match_raises(labels, cameras, message):
    with pytest.raises(VcjaxError, match=message):
        split_by_identity(make_records(labels, ["train"] * 4 + ["test"] * 2, cameras))


def test_query_gallery_splits_vehicleid_has_ten_per_test_list(vehicleid_test_records):
    actual = [(name, len(splits)) for name, splits in build_splits(vehicleid_test_records).items()]
    assert actual == [("800", 10), ("1600", 10), ("2400", 10)]


def test_query_gallery_splits_vehicleid_gallery_has_one_image_per_identity(vehicleid_test_records):
    records = vehicleid_test_records
    expected_indices = [index for index, record in enumerate(records) if "1600" in record.evaluation_sets]
    for queries, gallery, _ in build_splits(records)["1600"]:
        assert sorted(int(records[index].identity) for index in gallery) == [7, 8, 9, 10]
        assert sorted([*queries, *gallery]) == expected_indices


def test_query_gallery_splits_vehicleid_galleries_are_distinct_and_reproducible(vehicleid_test_records):
    galleries, repeated = (
        [tuple(split.gallery) for split in build_splits(vehicleid_test_records)["2400"]] for _ in range(2)
    )
    assert galleries == repeated
    assert len(set(galleries)) > 7
