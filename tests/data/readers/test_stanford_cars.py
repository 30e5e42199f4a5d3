"""Tests for the Stanford Cars reader."""

import shutil

import pytest

from tests.fixtures.public_datasets import count_by_class, count_by_split
from tests.helpers import STANFORD_CARS_CLASSES, require_dataset, write_stanford_cars
from vcjax import VcjaxError
from vcjax.data.sources.registry import open_dataset

ARCHIVE_STEMS = {"cars_train": "cars_train", "cars_test": "cars_test", "devkit": "car_devkit"}


def read_examples(directory):
    """Return the split, class name and pixels of each image. File names differ between the releases."""
    dataset = open_dataset(directory)
    return sorted(
        (record.split, dataset.classes[record.label], record.image_source.open().tobytes())
        for record in dataset.records
    )


def test_stanford_cars_split_release_gives_classes_and_splits(tmp_path):
    dataset = open_dataset(write_stanford_cars(tmp_path))
    assert dataset.layout == "stanford_cars"
    assert list(dataset.classes) == STANFORD_CARS_CLASSES
    assert count_by_split(dataset) == {"train": 6, "test": 3}


def test_stanford_cars_pooled_release_equals_split_release(tmp_path):
    actual = read_examples(write_stanford_cars(tmp_path / "pooled", pooled=True))
    expected = read_examples(write_stanford_cars(tmp_path / "split"))
    assert actual == expected


def test_stanford_cars_archives_equal_extracted_directories(tmp_path):
    root = write_stanford_cars(tmp_path / "data")
    expected = read_examples(root)
    for name, archive_stem in ARCHIVE_STEMS.items():
        shutil.move(shutil.make_archive(tmp_path / name, "gztar", root, name), root / f"{archive_stem}.tgz")
        shutil.rmtree(root / name)
    assert read_examples(root) == expected


def test_stanford_cars_nested_directories_equal_flat_directories(tmp_path):
    root = write_stanford_cars(tmp_path / "data")
    expected = read_examples(root)
    for name, archive_stem in ARCHIVE_STEMS.items():
        moved_directory = (root / name).rename(tmp_path / name)
        (root / archive_stem).mkdir()
        moved_directory.rename(root / archive_stem / name)
    assert read_examples(root) == expected


def test_stanford_cars_without_test_labels_skips_test_split(tmp_path, capsys):
    (write_stanford_cars(tmp_path) / "cars_test_annos_withlabels.mat").unlink()
    assert count_by_split(open_dataset(tmp_path)) == {"train": 6}
    assert "Skipped cars_test" in capsys.readouterr().err


def test_stanford_cars_with_labels_of_other_release_raises(tmp_path):
    root = write_stanford_cars(tmp_path / "split")
    shutil.rmtree(root / "devkit")
    shutil.copy(write_stanford_cars(tmp_path / "pooled", pooled=True) / "cars_annos.mat", root)
    with pytest.raises(VcjaxError, match="numbers the images differently"):
        open_dataset(root)


def test_stanford_cars_corrupt_label_file_raises(tmp_path):
    (write_stanford_cars(tmp_path) / "devkit" / "cars_train_annos.mat").write_bytes(b"not MATLAB")
    with pytest.raises(VcjaxError, match=r"cars_train_annos\.mat is corrupt"):
        open_dataset(tmp_path)


def test_real_stanford_cars_subset_has_documented_counts():
    dataset = open_dataset(require_dataset("stanford-cars-16/stanford-cars-16.tar.gz"))
    assert len(dataset.classes) == 16
    assert count_by_split(dataset) == {"train": 682, "test": 415}
    assert count_by_class(dataset)["Ram C/V Cargo Van Minivan 2012"] == 41 + 25
