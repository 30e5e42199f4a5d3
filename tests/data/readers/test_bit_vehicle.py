"""Tests for the BIT-Vehicle reader."""

import shutil

import numpy as np
import pytest
from PIL import Image

from tests.fixtures.public_datasets import (
    copy_real_annotations,
    count_by_class,
    create_empty_images,
    summarize_records,
    write_bit_vehicle,
)
from vcjax import VcjaxError
from vcjax.data.readers.archives import extract_archive
from vcjax.data.sources.registry import open_dataset


def test_bit_vehicle_boxes_become_records_grouped_by_frame(tmp_path):
    dataset = open_dataset(write_bit_vehicle(tmp_path))
    assert [dataset.classes[record.label] for record in dataset.records] == ["SUV", "Bus", "Sedan"]
    suv, bus, sedan = dataset.records
    assert suv.group != bus.group == sedan.group


def test_bit_vehicle_one_based_boxes_give_exact_crops(tmp_path):
    _, bus, sedan = open_dataset(write_bit_vehicle(tmp_path)).records
    frame = np.asarray(Image.open(tmp_path / "vehicle_0000002.jpg"))
    np.testing.assert_array_equal(bus.image_source.open(), frame[4:30, 2:20])
    np.testing.assert_array_equal(sedan.image_source.open(), frame[1:, 20:])


def test_bit_vehicle_missing_frame_logs_warning(tmp_path, capsys):
    open_dataset(write_bit_vehicle(tmp_path))
    assert "2 of the 3 annotated images" in capsys.readouterr().err


def test_bit_vehicle_corrupt_annotation_file_raises(tmp_path):
    (write_bit_vehicle(tmp_path) / "VehicleInfo.mat").write_bytes(b"half a file")
    with pytest.raises(VcjaxError, match=r"VehicleInfo\.mat is corrupt"):
        open_dataset(tmp_path)


def test_real_bit_vehicle_sample_frames_give_decodable_crops(tmp_path):
    directory = copy_real_annotations("bit-vehicle", tmp_path / "data")
    shutil.copytree(extract_archive(directory / "sample-frames.tar.gz"), directory, dirs_exist_ok=True)
    assert len(summarize_records(open_dataset(directory))) == 12


def test_real_bit_vehicle_annotations_have_documented_counts(tmp_path):
    directory = copy_real_annotations("bit-vehicle", tmp_path / "data")
    create_empty_images(directory, "vehicle_{:07d}.jpg", 9850)
    expected = {"Bus": 558, "Microbus": 883, "Minivan": 476, "Sedan": 5921, "SUV": 1392, "Truck": 823}
    assert count_by_class(open_dataset(directory)) == expected
