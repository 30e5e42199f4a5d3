"""Tests for the label mapping and subsampling that the DSICBAMNet experiment applies to Stanford Cars and MIO-TCD."""

import collections
import dataclasses

import pytest

import vcjax
from experiments import dsicbam
from tests.fixtures.public_datasets import copy_real_annotations, count_by_class, count_by_split, create_empty_images
from tests.helpers import (
    MIO_TCD_CLASSES,
    STANFORD_CARS_CLASSES,
    make_small_config,
    write_classification_dataset,
    write_stanford_cars,
)
from vcjax import VcjaxError
from vcjax.config.data import DataConfig
from vcjax.data import label_maps
from vcjax.data.duplicates import Signatures
from vcjax.data.records import SPLITS, Dataset, Record
from vcjax.data.sources.registry import open_dataset
from vcjax.data.splits import split_records

# These tests check labels and counts, so the runs fit only a linear probe and compile no training step.
LINEAR_PROBE = {"epochs": 0, "probe": True}


def apply_protocol(dataset, **changes):
    """Return the subset that the DSICBAMNet experiment samples from `dataset`, and its train, val and test sizes."""
    config = dsicbam.get_config(dataset.layout, None).override(changes).data
    subset = label_maps.subsample_per_class(label_maps.apply_label_map(dataset, config), config)
    splits = split_records(subset.records, Signatures.from_digests([record.name for record in subset.records]), config)
    return subset, [len(splits[name]) for name in SPLITS]


@pytest.fixture(scope="module")
def stanford_cars_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stanford_cars")
    return vcjax.fit(write_stanford_cars(directory / "data"), directory / "run", make_small_config(**LINEAR_PROBE))


@pytest.fixture(scope="module")
def car_models(tmp_path_factory):
    """Four car models with 20 images each: two SUVs, a sports car, and a van, which is not one of the body types."""
    classes = ("BMW X5 SUV 2007", "Audi_R8_Coupe_2012", "Jeep Wrangler SUV 2012", "GMC Savana Van 2012")
    return write_classification_dataset(tmp_path_factory.mktemp("car_models"), 20, classes=classes)


@pytest.fixture(scope="module")
def body_type_run(car_models, tmp_path_factory):
    config = make_small_config(**LINEAR_PROBE, **{"data.labels": "body_types", "data.per_class": 15})
    return vcjax.fit(car_models, tmp_path_factory.mktemp("body_types") / "run", config)


@pytest.fixture(scope="module")
def mio_tcd():
    records = [
        Record(f"train/{name}/{index}", None, label, "train")
        for label, name in enumerate(MIO_TCD_CLASSES)
        for index in range(200)
    ]
    return Dataset("mio_tcd", records, MIO_TCD_CLASSES)


@pytest.fixture(scope="module")
def real_stanford_cars(tmp_path_factory):
    """Both releases, read from the real annotations and empty image files."""
    root = tmp_path_factory.mktemp("real_stanford_cars")
    split_directory = copy_real_annotations("stanford-cars", root / "split")
    create_empty_images(split_directory / "cars_train", "{:05d}.jpg", 8144)
    create_empty_images(split_directory / "cars_test", "{:05d}.jpg", 8041)
    pooled_directory = copy_real_annotations("stanford-cars", root / "pooled")
    create_empty_images(pooled_directory / "car_ims", "{:06d}.jpg", 16185)
    return {"split": open_dataset(split_directory), "pooled": open_dataset(pooled_directory)}


@pytest.mark.parametrize("replacement", ["-", "_", "/"], ids=["hyphen", "underscore", "subdirectory"])
def test_evaluate_class_directories_with_replaced_slash_match_run_classes(stanford_cars_run, replacement, tmp_path):
    classes = [name.replace("/", replacement) for name in STANFORD_CARS_CLASSES]
    write_classification_dataset(tmp_path, 1, classes=classes)
    assert open_dataset(tmp_path).layout == "stanford_cars"
    actual = {name: scores["count"] for name, scores in stanford_cars_run.evaluate(tmp_path)["per_class"].items()}
    assert actual == dict.fromkeys(STANFORD_CARS_CLASSES, 1)


def test_fit_with_body_types_trains_on_mapped_classes(body_type_run):
    assert body_type_run.classes == ["SUV", "Sports Car"]
    assert body_type_run.results["count"] == 6
    assert body_type_run.evaluate()["count"] == 6


def test_evaluate_with_body_types_maps_labels_of_given_data(body_type_run, car_models):
    scores = body_type_run.evaluate(car_models)
    assert scores["count"] == 60 - 18
    assert scores["seen_in_training"] == 18


def test_evaluate_with_body_types_on_other_class_names_raises(body_type_run, tmp_path):
    with pytest.raises(VcjaxError, match="class names such as"):
        body_type_run.evaluate(write_classification_dataset(tmp_path, 1))


def test_mio_tcd_protocol_by_default_samples_130_images_per_class(mio_tcd):
    subset, split_sizes = apply_protocol(mio_tcd)
    assert count_by_class(subset) == dict.fromkeys(MIO_TCD_CLASSES, 130)
    assert split_sizes == [1144, 0, 286]


def test_mio_tcd_protocol_without_per_class_uses_all_images(mio_tcd):
    _, split_sizes = apply_protocol(mio_tcd, **{"data.per_class": None})
    assert split_sizes == [1760, 0, 440]


def test_subsample_per_class_with_reversed_records_selects_same_images(mio_tcd):
    reversed_dataset = dataclasses.replace(mio_tcd, records=mio_tcd.records[::-1])
    actual = label_maps.subsample_per_class(reversed_dataset, DataConfig(per_class=130))
    expected, _ = apply_protocol(mio_tcd)
    assert actual.records == expected.records[::-1]


def test_subsample_per_class_with_other_split_seed_selects_other_images(mio_tcd):
    actual = label_maps.subsample_per_class(mio_tcd, DataConfig(per_class=130, split_seed=1))
    default_subset, _ = apply_protocol(mio_tcd)
    assert actual.records != default_subset.records


@pytest.mark.parametrize("release", ["split", "pooled"])
def test_real_stanford_cars_annotations_have_documented_counts(real_stanford_cars, release):
    dataset = real_stanford_cars[release]
    assert len(dataset.classes) == 196
    assert count_by_split(dataset) == {"train": 8144, "test": 8041}


def test_real_stanford_cars_releases_agree_in_counts_per_split_and_class(real_stanford_cars):
    split_counts, pooled_counts = (
        collections.Counter((record.split, dataset.classes[record.label]) for record in dataset.records)
        for dataset in real_stanford_cars.values()
    )
    assert split_counts == pooled_counts


@pytest.mark.parametrize("release", ["split", "pooled"])
def test_real_stanford_cars_protocol_samples_1060_images_per_body_type(real_stanford_cars, release):
    subset, split_sizes = apply_protocol(real_stanford_cars[release])
    assert count_by_class(subset) == dict.fromkeys(label_maps.BODY_TYPES, 1060)
    assert split_sizes == [4240, 0, 1060]
