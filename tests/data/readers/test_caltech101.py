"""Tests for the Caltech-101 reader."""

import shutil

from tests.fixtures.public_datasets import summarize_records, write_caltech101
from vcjax.data.sources.registry import open_dataset


def test_caltech101_nested_release_archive_equals_extracted_directory(tmp_path):
    directory = write_caltech101(tmp_path / "extracted")
    shutil.make_archive(tmp_path / "release" / "caltech-101" / "101_ObjectCategories", "gztar", directory)
    dataset = open_dataset(shutil.make_archive(tmp_path / "caltech-101", "zip", tmp_path / "release"))
    assert dataset.layout == "caltech101"
    assert list(dataset.classes) == ["car_side", "ferry"]
    assert summarize_records(dataset) == summarize_records(open_dataset(directory))
