"""Tests for reading class directories, with and without split directories."""

import pytest

from tests.fixtures.box_files import write_file
from tests.fixtures.public_datasets import count_by_class, count_by_split, summarize_records
from tests.helpers import CLASSES, MIO_TCD_CLASSES, make_image, require_dataset, write_classification_dataset
from vcjax import VcjaxError
from vcjax.data.sources.registry import open_dataset


def list_splits_and_classes(dataset):
    return sorted((record.split, dataset.classes[record.label]) for record in dataset.records)


def test_class_directories_without_split_directories_have_no_split(tmp_path):
    dataset = open_dataset(write_classification_dataset(tmp_path, 2))
    assert list(dataset.classes) == list(CLASSES)
    assert count_by_split(dataset) == {None: 6}


def test_class_directories_with_wrappers_and_unrelated_files_equal_clean_copy(tmp_path):
    expected = summarize_records(open_dataset(write_classification_dataset(tmp_path / "clean", 2)))
    root = write_classification_dataset(tmp_path / "outer" / "my données", 2)
    for name in ("red/.DS_Store", "red/._00.png", "red/Thumbs.db", "__MACOSX/red/a.png", "runs/a/run.json"):
        write_file(root / name, '{"vcjax_version": "0.7.0"}')
    write_file(root / "runs" / "a" / "curves.png", make_image(0))
    (root / "red" / "loop").symlink_to(root / "red")
    assert summarize_records(open_dataset(tmp_path / "outer")) == expected


def test_split_directories_with_different_classes_use_one_class_list(tmp_path):
    write_classification_dataset(tmp_path / "Train", 2)
    write_classification_dataset(tmp_path / "validation", 1, classes=("red",))
    dataset = open_dataset(tmp_path)
    assert count_by_split(dataset) == {"train": 6, "val": 1}
    assert [dataset.classes[record.label] for record in dataset.records if record.split == "val"] == ["red"]


def test_split_directories_with_only_test_keep_test_split(tmp_path):
    write_classification_dataset(tmp_path / "test", 1)
    assert count_by_split(open_dataset(tmp_path)) == {"test": 3}


@pytest.mark.parametrize(
    ("train_template", "test_template"),
    [
        ("seg_train/{}", "seg_test/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("training_set/{}", "test_set/{}"),
        ("TrainData/{}", "Testing Images/{}"),
        ("trainset/{}", "testset/{}"),
        ("train/images/{}", "test/images/{}"),
        ("{}/train", "{}/test"),
    ],
)
def test_split_directories_with_nonstandard_names_give_classes_and_splits(tmp_path, train_template, test_template):
    directories = [template.format(name) for template in (train_template, test_template) for name in ("bus", "car")]
    actual = list_splits_and_classes(open_dataset(write_classification_dataset(tmp_path, 1, classes=directories)))
    assert actual == [("test", "bus"), ("test", "car"), ("train", "bus"), ("train", "car")]


@pytest.mark.parametrize(
    "classes",
    [
        ["car", "train"],
        ["freight_train", "passenger_train"],
        ["invalid", "valid"],
        ["car", "road train", "test_vehicle"],
    ],
)
def test_class_directories_with_split_word_in_name_remain_classes(tmp_path, classes):
    dataset = open_dataset(write_classification_dataset(tmp_path, 1, classes=classes))
    assert list(dataset.classes) == classes
    assert list_splits_and_classes(dataset) == [(None, name) for name in classes]


def test_images_directory_next_to_directory_without_images_is_not_a_class(tmp_path):
    write_classification_dataset(tmp_path / "images", 1, classes=("bus", "car"))
    write_file(tmp_path / "docs" / "notes.md", "Gate 4")
    assert list_splits_and_classes(open_dataset(tmp_path)) == [(None, "bus"), (None, "car")]


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (["."], "no labeled images"),
        (["train/car", "extra/car"], "has split directories and also extra"),
        (["train", "test"], "contain no class directories"),
        (["cars_train", "cars_test"], "contain no class directories"),
        (["train", "test", "extra"], "not class names: test, train"),
        (["bus", "car", "test"], "not class names: test"),
        (["images", "masks"], "not class names: images"),
        (["a/train/car", "a/test/car", "b/train/car", "b/test/car"], "a dataset and not a class"),
    ],
)
def test_class_directories_with_ambiguous_layout_raise(tmp_path, directories, message):
    with pytest.raises(VcjaxError, match=message):
        open_dataset(write_classification_dataset(tmp_path / "data", 1, classes=directories))


def test_real_tiny_vehicles_has_documented_counts():
    dataset = open_dataset(require_dataset("tiny-vehicles/tiny-vehicles.tar.gz"))
    assert list(count_by_class(dataset).values()) == [300] * 6


def test_real_mio_tcd_sample_has_one_decodable_image_per_class():
    dataset = open_dataset(require_dataset("native-annotations/mio-tcd/sample-crops.tar.gz"))
    assert dataset.layout == "mio_tcd"
    assert count_by_class(dataset) == dict.fromkeys(MIO_TCD_CLASSES, 1)
    assert len(summarize_records(dataset)) == 11
