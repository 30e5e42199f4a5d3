"""Tests that apply to all bounding box formats: detection, equivalence, errors and `vcjax check`."""

import json
import shutil

import pytest

import vcjax
from tests.fixtures.box_files import (
    format_voc_xml,
    list_boxes,
    make_annotated_image,
    write_detection_dataset,
    write_file,
)
from tests.helpers import CLASSES, require_dataset, write_classification_dataset
from vcjax import VcjaxError
from vcjax.config.data import DataConfig
from vcjax.data.sources.registry import open_dataset
from vcjax.tasks.detection.data import filter_boxes
from vcjax.tasks.registry import get_task_class

IMAGE, OBJECTS = make_annotated_image(1)


@pytest.fixture
def rdd2022_directory(tmp_path):
    """Two images with four boxes, of which only one is in RDD2022's default classes."""
    for stem, class_names in {"a": ["D00", "Repair", "D43"], "b": ["Repair"]}.items():
        write_file(tmp_path / f"{stem}.png", IMAGE)
        write_file(tmp_path / f"{stem}.xml", format_voc_xml([(name, 1, 1, 9, 9) for name in class_names]))
    return tmp_path


@pytest.mark.parametrize(
    ("box_format", "entry_point"), [("voc", ""), ("yolo", ""), ("yolo", "data.yaml"), ("coco", ""), ("coco", "zip")]
)
def test_open_dataset_in_any_box_format_gives_same_examples(tmp_path, box_format, entry_point):
    root = write_detection_dataset(tmp_path / "wrapper" / "set", box_format, 9, 8)
    path = shutil.make_archive(tmp_path / "set", "zip", root.parent) if entry_point == "zip" else root / entry_point
    expected = [make_annotated_image(seed) for seed in (*range(9), *range(100, 108))]
    dataset = open_dataset(path)
    assert (dataset.layout, dataset.task, list(dataset.classes)) == (box_format, "detect", list(CLASSES))
    assert list_boxes(dataset) == [objects for _, objects in expected]
    assert [record.split for record in dataset.records] == ["train"] * 9 + ["val"] * 8
    for record, (expected_image, _) in zip(dataset.records, expected, strict=True):
        assert record.image_source.open().tobytes() == expected_image.tobytes()


@pytest.mark.parametrize(
    ("files", "entry_point", "message"),
    [
        ({"a.png": IMAGE, "a.jpg": IMAGE, "a.xml": format_voc_xml(OBJECTS)}, "", "a.xml, a.jpg, a.png have the same"),
        ({"a.png": IMAGE, "a.txt": "0 0 0 0 0"}, "", r"a.txt \(none of its 1 boxes"),
        ({"a.yaml": "names: [car"}, "a.yaml", "a.yaml must be YAML with `names`"),
        ({"a.yaml": "names: [car]\ntrain: missing"}, "a.yaml", "None of the paths in .*a.yaml exists: missing"),
        ({"a.json": "[1]"}, "a.json", "a.json is not a COCO file"),
        ({"a.json": "{"}, "a.json", "a.json is not valid JSON"),
    ],
)
def test_open_dataset_with_unreadable_annotations_raises_with_file_name(tmp_path, files, entry_point, message):
    for name, content in files.items():
        write_file(tmp_path / name, content)
    with pytest.raises(VcjaxError, match=message):
        open_dataset(tmp_path / entry_point)


@pytest.mark.parametrize(("annotated_count", "default_task"), [(1, "classify"), (6, "detect")])
def test_class_directories_with_boxes_support_both_tasks(tmp_path, annotated_count, default_task):
    box = ("car", 1, 1, 9, 9)
    write_classification_dataset(tmp_path, 2)
    for image in sorted(tmp_path.glob("*/*.png"))[:annotated_count]:
        write_file(image.with_suffix(".xml"), format_voc_xml([box], None))
    dataset = open_dataset(tmp_path)
    assert vcjax.check(tmp_path)["task"] == default_task
    assert get_task_class("classify").prepare_labels(dataset, DataConfig()).classes == list(CLASSES)
    assert list_boxes(get_task_class("detect").prepare_labels(dataset, DataConfig())) == [[box]] * annotated_count


def test_check_json_with_rdd2022_default_classes_counts_excluded_boxes(rdd2022_directory, run_cli):
    stdout, stderr = run_cli("check", rdd2022_directory, "--json")
    report = json.loads(stdout)
    expected = {"count": 2, "boxes": 1, "boxes_left_out": 3, "without_objects": 1}
    assert {key: report[key] for key in expected} == expected
    assert list(report["classes"]) == ["D00", "D10", "D20", "D40"]
    assert "2 Repair, 1 D43" in stderr


def test_check_text_with_rdd2022_default_classes_counts_kept_boxes(rdd2022_directory, run_cli):
    assert "2 images, 1 boxes" in run_cli("check", rdd2022_directory).out


def test_filter_boxes_with_explicit_classes_overrides_rdd2022_default(rdd2022_directory):
    config = vcjax.recipe("msptf").override({"data.classes": "Repair, D43"}).data
    dataset = filter_boxes(open_dataset(rdd2022_directory), config)
    assert [len(record.boxes) for record in dataset.records] == [2, 1]


def test_real_rdd2022_subset_has_documented_counts():
    report = vcjax.check(require_dataset("rdd2022-china-motorbike/rdd2022-china-motorbike.tar.gz"))
    assert report["splits"] == {"train": {"count": 356, "boxes": 894}, "val": {"count": 90, "boxes": 189}}
    assert (report["layout"], report["boxes_left_out"], report["notes"]) == ("rdd2022", 84, {})


def test_real_dhaka_ai_subset_has_documented_counts():
    report = vcjax.check(require_dataset("dhaka-ai-vehicles/dhaka-ai-vehicles.tar.gz"))
    assert (report["layout"], report["count"], len(report["classes"])) == ("dhaka_ai", 287 + 72, 21)
    assert report["classes"]["car"]["boxes"] == 427 + 103
