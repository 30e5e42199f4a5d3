"""Tests for the YOLO reader: YAML paths, matching of label files, and rows with extra columns."""

import pytest
from PIL import Image

from tests.fixtures.box_files import (
    format_warning_files,
    format_yolo_labels,
    list_boxes,
    make_annotated_image,
    write_detection_dataset,
    write_file,
)
from tests.helpers import require_dataset
from vcjax import VcjaxError
from vcjax.data.sources.registry import open_dataset

IMAGE = Image.new("RGB", (200, 100))
ROW, BOX = "0 .7 .7 .2 .2", (120, 60, 160, 80)


def write_export(root, label, paths, splits=("train", "valid")):
    """Write one image per split with `BOX` as class `label`, and a YAML file that starts with `paths`."""
    for split in splits:
        write_file(root / split / "images" / f"{split}.png", IMAGE)
        write_file(root / split / "labels" / f"{split}.txt", f"{label}{ROW[1:]}")
    write_file(root / "data.yaml", f"{paths}\nnames: [car, bus]")
    return root


def write_example(root, rows):
    write_file(root / "a.png", IMAGE)
    write_file(root / "a.txt", rows)


def read_rows(root, rows):
    """Return the coordinates of the boxes that are read from a label file with the content `rows`."""
    write_example(root, rows)
    return [box[1:] for box in list_boxes(open_dataset(root))[0]]


@pytest.mark.parametrize("entry_point", ["", "data.yaml"])
@pytest.mark.parametrize(
    ("copy_directory", "paths"),
    [
        ("copy", "train: ../original/train/images\nval: ../original/valid/images\ntest: ../original/test/images"),
        ("copy", "path: {original}\ntrain: train/images\nval: valid/images\ntest: test/images"),
        ("original/copy", "train: ../train/images\nval: ../valid/images\ntest: ../test/images"),
    ],
)
def test_yolo_yaml_with_paths_of_other_copy_reads_local_copy(tmp_path, copy_directory, paths, entry_point):
    paths = paths.format(original=tmp_path / "original")
    write_export(tmp_path / "original", 0, paths, ("train", "valid", "test"))
    dataset = open_dataset(write_export(tmp_path / copy_directory, 1, paths) / entry_point)
    assert list_boxes(dataset) == [[("bus", *BOX)]] * 2
    assert all(record.image_source.path.is_relative_to(tmp_path / copy_directory) for record in dataset.records)


@pytest.fixture
def dataset_with_external_val(tmp_path):
    write_export(tmp_path / "shared", 0, "")
    return write_export(tmp_path / "local", 1, "train: train/images\nval: ../shared/valid/images", ["train"])


def test_yolo_directory_with_external_yaml_path_raises(dataset_with_external_val):
    with pytest.raises(VcjaxError, match=r"\.\./shared/valid/images, which is outside"):
        open_dataset(dataset_with_external_val)


def test_yolo_yaml_passed_as_data_follows_external_path(dataset_with_external_val):
    assert list_boxes(open_dataset(dataset_with_external_val / "data.yaml")) == [[("bus", *BOX)], [("car", *BOX)]]


def test_yolo_missing_qualified_split_does_not_match_other_images(tmp_path):
    for camera in ("north", "south"):
        write_file(tmp_path / "images" / camera / f"{camera}.png", IMAGE)
        write_file(tmp_path / "labels" / camera / f"{camera}.txt", ROW)
    write_file(tmp_path / "data.yaml", "train: images/north\ntest: ../Drone-test/images\nnames: [car]")
    assert [record.split for record in open_dataset(tmp_path).records] == ["train"]


@pytest.mark.parametrize(
    ("name", "content", "entry_point"),
    [
        ("data.yaml", "names: [Müll]", ""),
        ("data.yaml", "names: [Müll]", "data.yaml"),
        ("_darknet.labels", "Müll", ""),
        ("classes.txt", "Müll".encode("cp1252"), ""),
    ],
)
def test_yolo_class_name_file_gives_class_names(tmp_path, name, content, entry_point):
    write_example(tmp_path, ROW)
    write_file(tmp_path / name, content)
    assert list(open_dataset(tmp_path / entry_point).classes) == ["Müll"]


def test_yolo_labels_directory_excludes_other_text_files_with_same_stem(tmp_path):
    for stem in "ab":
        write_file(tmp_path / "images" / f"{stem}.png", IMAGE)
        write_file(tmp_path / "annotations" / f"{stem}.txt", "16,23,15,18,1,9,0,0")
    write_file(tmp_path / "labels" / "a.txt", ROW)
    assert list_boxes(open_dataset(tmp_path)) == [[("0", *BOX)], []]


def test_yolo_unmatched_label_does_not_match_image_of_other_split(tmp_path):
    root = write_export(tmp_path, 0, "train: train/images\nval: valid/images")
    write_file(root / "train" / "labels" / "other.txt", ROW)
    write_file(root / "valid" / "images" / "other.png", IMAGE)
    assert [record.name for record in open_dataset(root).records if "other" in record.name] == []


def test_yolo_percent_encoded_label_name_matches_image(tmp_path):
    for image, label in {"caméra 1": "cam%C3%A9ra%201", "a b": "a b", "a%20b": "a%20b"}.items():
        write_file(tmp_path / "images" / f"{image}.png", IMAGE)
        write_file(tmp_path / "labels" / f"{label}.txt", ROW)
    assert list_boxes(open_dataset(tmp_path)) == [[("0", *BOX)]] * 3


def test_yolo_image_in_unsupported_format_is_reported(tmp_path):
    write_example(tmp_path, ROW)
    write_file(tmp_path / "raw.cr2", "x")
    assert "raw.cr2" in format_warning_files(open_dataset(tmp_path))


@pytest.mark.parametrize("columns", [".91", "17", ".91 1", ".91 12", ".65 .65 2", ".65 .65 2 0 0 0"])
def test_yolo_row_with_extra_columns_gives_box(tmp_path, columns):
    assert read_rows(tmp_path, f"{ROW} {columns}") == [BOX]


def test_yolo_utf16_label_file_gives_box(tmp_path):
    assert read_rows(tmp_path, ROW.encode("utf-16")) == [BOX]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (f"{ROW} .65 .65 .75 .75", "keypoints, or a polygon"),
        (f"{ROW} -1.2", "rotated boxes"),
        ("0 1 .7 .7 .2 .2", "second column is a track id"),
    ],
)
def test_yolo_ambiguous_row_raises(tmp_path, row, message):
    with pytest.raises(VcjaxError, match=rf"a\.txt.*{message}"):
        read_rows(tmp_path, row)


@pytest.mark.parametrize(("key", "expected"), [("kpt_shape: [2, 2]", BOX), ("task: segment", (40, 20, 150, 75))])
def test_yolo_ambiguous_row_is_resolved_by_yaml(tmp_path, key, expected):
    write_file(tmp_path / "data.yaml", f"names: [car]\n{key}")
    assert read_rows(tmp_path, f"{ROW} .65 .65 .75 .75") == [expected]


def test_yolo_oriented_box_near_center_is_not_parsed_as_keypoints(tmp_path):
    assert read_rows(tmp_path, "0 .5 .4 .6 .5 .5 .6 .4 .5") == [(80, 40, 120, 60)]


@pytest.fixture
def camera_directories(tmp_path):
    """Three images in two camera directories under `images`. Only one image has a label file."""
    for name in ("north/a", "north/b", "south/c"):
        write_file(tmp_path / "images" / f"{name}.png", IMAGE)
    write_file(tmp_path / "labels" / "north" / "a.txt", ROW)
    return tmp_path


def test_yolo_subdirectories_of_images_are_not_classes(camera_directories):
    assert open_dataset(camera_directories).task == "detect"


def test_yolo_missing_split_path_does_not_match_other_images(camera_directories):
    write_file(camera_directories / "data.yaml", "train: images/north\ntest: ../test/images\nnames: [car]")
    dataset = open_dataset(camera_directories)
    assert [record.split for record in dataset.records] == ["train", "train"]
    assert "../test/images" in format_warning_files(dataset)


def test_yolo_qualified_split_directories_give_splits(tmp_path):
    for directory in ("Drone-train", "Drone-val"):
        write_file(tmp_path / directory / "images" / "a.png", IMAGE)
        write_file(tmp_path / directory / "labels" / "a.txt", ROW)
    assert [record.split for record in open_dataset(tmp_path).records] == ["train", "val"]


@pytest.mark.parametrize(
    "content",
    ["train: images/train\rnames: [a, b, c]\r", '{"train": "images/train", "names": ["a", "b", "c"]}'],
    ids=["carriage_returns", "json"],
)
def test_yolo_yaml_in_nonstandard_style_is_detected(tmp_path, content):
    write_file(write_detection_dataset(tmp_path, "yolo", 3, 2) / "data.yaml", content)
    assert list(open_dataset(tmp_path).classes) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "paths",
    [
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images",
        "train: ../renamed/train/images\nval: ./valid/images",
        "path: /content/drive/set\ntrain: train/images\nval: [valid/images]",
        "train: C:\\Users\\me\\set\\train\\images\nval: list.txt",
    ],
    ids=["roboflow", "renamed", "colab", "windows"],
)
def test_yolo_yaml_from_other_machine_resolves_to_local_files(tmp_path, paths):
    image, objects = make_annotated_image(1)
    polygon_row = "0 0.1 0.25 0.5 0.5 0.3 0.75"
    rows = "\ufeff" + format_yolo_labels(objects).replace("\n", " \r\n\r\n") + f"\n{polygon_row}"
    root = tmp_path / "set"
    for split in ("train", "valid"):
        write_file(root / split / "images" / "a.JPG", image)
        write_file(root / split / "labels" / "a.txt", rows)
    write_file(root / "list.txt", "D:\\old\\valid\\images\\a.JPG\r\n")
    dataset = open_dataset(write_file(root / "data.yml", f"{paths}\nnames:\n  0: no\n  1: green\n  2: red"))
    assert list_boxes(dataset) == [[*objects, ("no", 8, 12, 40, 36)]] * 2
    assert [record.split for record in dataset.records] == ["train", "val"]


def test_real_yolo_export_with_only_empty_boxes_raises():
    with pytest.raises(VcjaxError, match=r"Pias--359-_PNG.*none of its 14 boxes"):
        open_dataset(require_dataset("quirks/yolo"))
