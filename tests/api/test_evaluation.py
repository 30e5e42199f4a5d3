"""Tests for the images that `Run.evaluate` selects and counts."""

import pytest
from PIL import Image

import vcjax
from tests.helpers import write_classification_dataset


@pytest.fixture(scope="module")
def run(trained_run):
    return vcjax.load_run(trained_run, batch_size=8)


@pytest.mark.parametrize("image_count", [1, 7, 8, 17])
def test_evaluate_one_class_counts_every_image_once_under_its_name(run, tmp_path, image_count):
    scores = run.evaluate(write_classification_dataset(tmp_path / "data", image_count, seed=5, classes=("red",)))
    assert scores["split"] == "all"
    assert scores["confusion"] == [[0, 0, 0], [0, 0, 0], [0, 0, image_count]]


def test_evaluate_several_splits_prefers_test_then_val(run, tmp_path):
    for split, images_per_class in (("train", 3), ("val", 2), ("test", 1)):
        write_classification_dataset(tmp_path / "data" / split, images_per_class, seed=images_per_class)
        assert run.evaluate(tmp_path / "data")["count"] == 3 * images_per_class


def test_evaluate_renamed_and_converted_training_images_are_excluded(run, color_dataset, tmp_path):
    for path in color_dataset.glob("*/*.png"):
        class_directory = tmp_path / "data" / path.parent.name
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.open(path).save(class_directory / f"copy {path.stem}.BMP")
    scores = run.evaluate(tmp_path / "data")
    assert (scores["count"], scores["seen_in_training"]) == (18, 27)
