"""Tests for the Flowers-102 reader."""

import shutil

from tests.fixtures.public_datasets import (
    copy_real_annotations,
    count_by_split,
    create_empty_images,
    summarize_records,
    write_flowers102,
)
from vcjax.data.sources.registry import open_dataset


def test_flowers102_mat_files_give_labels_and_official_splits(tmp_path):
    dataset = open_dataset(write_flowers102(tmp_path))
    actual = [(dataset.classes[record.label], record.split) for record in dataset.records]
    assert actual == [("77", "test"), ("1", "train"), ("102", "val"), ("77", "train")]


def test_flowers102_image_archive_equals_extracted_images(tmp_path):
    directory = write_flowers102(tmp_path / "data")
    expected = summarize_records(open_dataset(directory))
    shutil.move(shutil.make_archive(tmp_path / "images", "gztar", directory, "jpg"), directory / "102flowers.tgz")
    shutil.rmtree(directory / "jpg")
    assert summarize_records(open_dataset(directory)) == expected


def test_real_flowers102_annotations_have_documented_counts(tmp_path):
    directory = copy_real_annotations("flowers102", tmp_path / "data")
    create_empty_images(directory / "jpg", "image_{:05d}.jpg", 8189)
    assert count_by_split(open_dataset(directory)) == {"train": 1020, "val": 1020, "test": 6149}
