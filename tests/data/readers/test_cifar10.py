"""Tests for the CIFAR-10 reader."""

import pytest

from tests.fixtures.public_datasets import count_by_split, write_cifar10
from tests.helpers import require_dataset
from vcjax import VcjaxError
from vcjax.data.sources.registry import open_dataset


def test_cifar10_batch_files_give_splits_and_labels(tmp_path):
    write_cifar10(tmp_path)
    dataset = open_dataset(tmp_path)
    assert count_by_split(dataset) == {"train": 20, "test": 10}
    assert dataset.classes[dataset.records[23].label] == "cat"


def test_cifar10_color_planes_decode_to_rgb_pixels(tmp_path):
    rows = write_cifar10(tmp_path)
    x, y = 5, 2
    actual = open_dataset(tmp_path).records[23].image_source.open().getpixel((x, y))
    expected = tuple(rows[23, 1 + y * 32 + x :: 32 * 32])
    assert actual == expected


def test_cifar10_truncated_batch_file_raises(tmp_path):
    rows = write_cifar10(tmp_path)
    rows.ravel()[:-1].tofile(tmp_path / "test_batch.bin")
    with pytest.raises(VcjaxError, match=r"test_batch\.bin is corrupt"):
        open_dataset(tmp_path)


def test_real_cifar10_subset_has_documented_counts():
    dataset = open_dataset(require_dataset("cifar10-subset/cifar-10-binary.tar.gz"))
    assert count_by_split(dataset) == {"train": 8000, "test": 2000}
