"""Tests for the COCO reader: flags, categories, repeated file names, sequences and encodings."""

import json

import pytest

from tests.fixtures.box_files import (
    format_coco_json,
    format_warning_files,
    list_boxes,
    make_annotated_image,
    write_detection_dataset,
    write_file,
)
from tests.helpers import CLASSES
from vcjax import VcjaxError
from vcjax.data.sources.registry import open_dataset

IMAGE, OBJECTS = make_annotated_image(1)


@pytest.fixture
def content():
    """The parsed COCO file for the two images that `read_content` writes."""
    return json.loads(format_coco_json({"a.png": OBJECTS, "b.png": OBJECTS[:1]}))


def read_content(root, content, encoding="utf-8"):
    write_file(root / "day" / "a.png", IMAGE)
    write_file(root / "night" / "b.png", IMAGE)
    write_file(root / "labels.json", json.dumps(content).encode(encoding))
    return open_dataset(root)


def test_coco_utf16_file_gives_boxes(tmp_path, content):
    assert list_boxes(read_content(tmp_path, content, "utf-16")) == [OBJECTS, OBJECTS[:1]]


def test_coco_ignore_flag_marks_crowd_region(tmp_path, content):
    content["annotations"][0]["ignore"] = 1
    content["annotations"][1]["ignore"] = 0
    assert [box.kind for box in read_content(tmp_path, content).records[0].boxes] == ["crowd", "object"]


def test_coco_supercategory_without_boxes_is_not_a_class(tmp_path, content):
    children = [category | {"supercategory": "vehicles"} for category in content["categories"]]
    content["categories"] = [{"id": 0, "name": "vehicles", "supercategory": "none"}, *children]
    assert list(read_content(tmp_path, content).classes) == list(CLASSES)


def test_coco_category_without_name_raises(tmp_path, content):
    content["categories"][0]["name"] = None
    with pytest.raises(VcjaxError, match="a category has no name"):
        read_content(tmp_path, content)


def test_coco_repeated_file_name_with_different_boxes_is_skipped(tmp_path, content):
    content["images"].append(content["images"][0] | {"id": 7})
    content["annotations"].append(content["annotations"][0] | {"image_id": 7, "bbox": [1, 1, 5, 5]})
    dataset = read_content(tmp_path, content)
    assert [record.name for record in dataset.records] == ["night/b.png"]
    assert "a.png in labels.json (several images" in format_warning_files(dataset)


def test_coco_normalized_boxes_raise(tmp_path, content):
    for row in content["annotations"]:
        row["bbox"] = [0.4, 0.4, 0.2, 0.2]
    with pytest.raises(VcjaxError, match="normalized"):
        read_content(tmp_path, content)


def test_coco_sequences_with_repeated_stems_match_by_directory(tmp_path):
    objects_by_split = {}
    for index, split in enumerate(("Test", "Test", "Train", "Train")):
        write_file(tmp_path / f"Frames_{split}" / f"MVI_{index}" / "1.png", IMAGE)
        objects_by_split.setdefault(split, {})[f"MVI_{index}/1.png"] = make_annotated_image(index)[1]
    for split, objects_by_file_name in objects_by_split.items():
        write_file(tmp_path / "annotations" / f"{split}.json", format_coco_json(objects_by_file_name))
    dataset = open_dataset(tmp_path)
    assert list_boxes(dataset) == [make_annotated_image(index)[1] for index in range(4)]
    assert [record.split for record in dataset.records] == ["test", "test", "train", "train"]


def test_coco_missing_frame_does_not_match_other_sequence(tmp_path):
    for name in ("north/1.png", "south/2.png"):
        write_file(tmp_path / name, IMAGE)
    write_file(tmp_path / "labels.json", format_coco_json({"north/1.png": OBJECTS, "north/2.png": OBJECTS}))
    assert [record.name for record in open_dataset(tmp_path).records] == ["north/1.png"]


@pytest.mark.parametrize(
    ("missing_image", "expected_seeds"), [("train2017/001.png", (0, 100, 101)), ("val2017/001.png", (0, 1, 100))]
)
def test_coco_missing_image_does_not_match_same_name_in_other_split(tmp_path, missing_image, expected_seeds):
    (write_detection_dataset(tmp_path, "coco", 2, 2) / missing_image).unlink()
    dataset = open_dataset(tmp_path)
    assert list_boxes(dataset) == [make_annotated_image(seed)[1] for seed in expected_seeds]
    assert "001.png" in format_warning_files(dataset)


def test_coco_file_passed_as_data_reads_only_listed_images(tmp_path):
    write_detection_dataset(tmp_path, "coco", 3, 2)
    dataset = open_dataset(tmp_path / "annotations" / "instances_val2017.json")
    assert [record.name for record in dataset.records] == ["val2017/000.png", "val2017/001.png"]
    assert not dataset.warnings


@pytest.fixture
def irregular_dataset(tmp_path):
    """A dataset with a Windows path, a crowd region, a missing image, an unknown category and a background image."""
    objects_by_file_name = {"C:\\x\\a.JPG": OBJECTS, "missing.png": OBJECTS, "b.png": OBJECTS, "c.png": []}
    content = json.loads(format_coco_json(objects_by_file_name))
    content["annotations"][0]["iscrowd"] = 1
    content["annotations"][4]["category_id"] = 99  # The first box of b.png.
    for name in ("a.jpg", "b.png", "c.png"):
        write_file(tmp_path / "photos" / name, IMAGE)
    return open_dataset(write_file(tmp_path / "labels.json", json.dumps(content)))


def test_coco_windows_path_and_background_image_are_read(irregular_dataset):
    assert list_boxes(irregular_dataset) == [OBJECTS, []]


def test_coco_iscrowd_flag_marks_crowd_region(irregular_dataset):
    assert [box.kind for box in irregular_dataset.records[0].boxes] == ["crowd", "object"]


def test_coco_missing_image_and_unknown_category_are_reported(irregular_dataset):
    assert "missing.png" in format_warning_files(irregular_dataset)
    assert "b.png" in format_warning_files(irregular_dataset)
