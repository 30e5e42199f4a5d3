"""Tests for `tfds:NAME` and for vcjax's TFDS builders."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.fixtures.public_datasets import (
    count_by_split,
    summarize_records,
    write_bit_vehicle,
    write_caltech101,
    write_cifar10,
    write_flowers102,
)
from tests.helpers import (
    CLASSES,
    MIO_TCD_CLASSES,
    write_classification_dataset,
    write_stanford_cars,
    write_vehicleid,
    write_veri,
)
from vcjax import VcjaxError
from vcjax.data.catalog import CATALOG
from vcjax.data.sources.registry import open_dataset

WRITERS = {
    "bit_vehicle": write_bit_vehicle,
    "caltech101": write_caltech101,
    "cifar10": write_cifar10,
    "flowers102": write_flowers102,
    "mio_tcd": lambda directory: write_classification_dataset(directory / "train", 1, classes=MIO_TCD_CLASSES),
    "stanford_cars": write_stanford_cars,
    "vehicleid": write_vehicleid,
    "veri776": write_veri,
}


@pytest.fixture(autouse=True)
def tfds_directory():
    """The emptied TFDS data directory. TFDS reads `TFDS_DATA_DIR` once per process, so all tests use the same one."""
    directory = Path(os.environ["TFDS_DATA_DIR"])
    shutil.rmtree(directory, ignore_errors=True)
    return directory


@pytest.mark.parametrize("name", sorted(CATALOG))
def test_builder_with_manual_download_equals_reader(name, tfds_directory):
    directory = tfds_directory / "downloads" / "manual" / name
    WRITERS[name](directory)
    expected = open_dataset(directory)
    actual = open_dataset(f"tfds:vcjax_{name}")
    assert (actual.layout, actual.task) == (name, expected.task)
    assert summarize_records(actual) == summarize_records(expected)
    assert count_by_split(actual) == {split or "train": count for split, count in count_by_split(expected).items()}
    reopened = open_dataset(f"tfds:vcjax_{name}")  # Reads the files that the first call prepared.
    assert summarize_records(reopened) == summarize_records(expected)
    assert "tensorflow" not in sys.modules


def test_builder_after_download_is_readable_with_tfds_api(cifar10_server):
    import tensorflow_datasets as tfds

    assert count_by_split(open_dataset("tfds:cifar10")) == {"train": 20, "test": 10}
    assert tfds.data_source("vcjax_cifar10", split="test")[0]["image"].shape == (32, 32, 3)
    assert cifar10_server.requested_paths == ["/cifar.tar.gz"]


def test_open_dataset_with_third_party_builder_gives_its_examples(tmp_path):
    import tensorflow_datasets as tfds

    directory = write_classification_dataset(tmp_path / "images", 2)

    class ThirdPartyDataset(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"photo": tfds.features.Image(), "color": tfds.features.ClassLabel(names=CLASSES)}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {"train": self._generate_examples("00"), "validation": self._generate_examples("01")}

        def _generate_examples(self, stem):
            for name in CLASSES:
                yield name, {"photo": directory / name / f"{stem}.png", "color": name}

    actual = open_dataset("tfds:third_party_dataset")
    expected = open_dataset(directory)
    assert count_by_split(actual) == {"train": 3, "val": 3}
    assert set(summarize_records(actual).values()) == set(summarize_records(expected).values())


def test_open_dataset_with_unknown_tfds_name_raises():
    with pytest.raises(VcjaxError, match="no dataset named 'no_such_dataset'"):
        open_dataset("tfds:no_such_dataset")
