"""Tests that near duplicates and manifest groups stay in one split."""

import collections

import pytest

import vcjax
from tests.fixtures.box_files import write_file
from tests.fixtures.images import DUPLICATE_TRANSFORMS, make_photo
from tests.helpers import CLASSES, make_small_config
from vcjax.config.data import DataConfig
from vcjax.data.duplicates import Signatures
from vcjax.data.sources.registry import open_dataset
from vcjax.data.splits import split_records
from vcjax.runs.directory import RunDirectory

IMAGE_COUNT = 60
GROUP_SIZE = 6


def write_manifest(path, label_column, has_splits):
    """Write a manifest of 10 groups. With `has_splits`, every third image is in the test split."""
    lines = [f"path,{label_column},group" + (",split" if has_splits else "")]
    for index in range(IMAGE_COUNT):
        cells = [f"{index}.png", index % 2 if label_column == "label" else index, f"video{index // GROUP_SIZE}"]
        if has_splits:
            cells.append("train" if index % 3 else "test")
        lines.append(",".join(map(str, cells)))
    return write_file(path, "\n".join(lines))


def split_manifest(path, label_column):
    """Return the set of image numbers in each split."""
    records = open_dataset(path).records
    signatures = Signatures.from_digests([record.name for record in records])
    split = split_records(records, signatures, DataConfig(), label_column == "identity")
    return {name: {int(records[index].name.removesuffix(".png")) for index in split[name]} for name in split}


def test_fit_near_duplicates_are_logged_and_kept_in_one_split(tmp_path, capsys):
    for label, class_name in enumerate(CLASSES):
        for index in range(5):
            photo = make_photo([label, index], label)
            for transform in ("recompressed", "halved", "darker"):
                path = tmp_path / "data" / class_name / f"{index}-{transform}.png"
                write_file(path, DUPLICATE_TRANSFORMS[transform](photo))
    vcjax.fit(tmp_path / "data", tmp_path / "run", make_small_config())
    assert "Sets of near duplicates (15;" in capsys.readouterr().err
    splits_by_photo = collections.defaultdict(set)
    for split, entries in RunDirectory(tmp_path / "run").read_split().items():
        for entry in entries:
            splits_by_photo[entry.name.partition("-")[0]].add(split)
    assert [len(splits) for splits in splits_by_photo.values()] == [1] * 15


@pytest.mark.parametrize("label_column", ["label", "identity"])
def test_split_records_group_column_keeps_groups_in_one_split(tmp_path, label_column):
    split = split_manifest(write_manifest(tmp_path / "labels.csv", label_column, has_splits=False), label_column)
    assert [len({index // GROUP_SIZE for index in indices}) for indices in split.values()] == [6, 2, 2]


@pytest.mark.parametrize("label_column", ["label", "identity"])
def test_split_records_predefined_splits_override_groups(tmp_path, label_column):
    split = split_manifest(write_manifest(tmp_path / "labels.csv", label_column, has_splits=True), label_column)
    assert len(split["train"]) == 40
    assert split["test"] == set(range(0, IMAGE_COUNT, 3))


@pytest.mark.parametrize("label_column", ["label", "identity"])
def test_check_groups_across_predefined_splits_are_reported(tmp_path, label_column):
    notes = vcjax.check(write_manifest(tmp_path / "labels.csv", label_column, has_splits=True))["notes"]
    assert len(notes["Groups that are in several of the data's own splits"]) == 10
