"""Datasets with unusual, corrupt or oversized files."""

import json
import os
import zipfile

import pytest

import vcjax
from tests.fixtures.box_files import format_voc_xml, write_detection_dataset, write_file
from tests.fixtures.image_formats import ENCODED_IMAGES, RGB_IMAGE, encode_image
from tests.helpers import make_small_config, write_classification_dataset
from vcjax import VcjaxError
from vcjax.data.sources.registry import open_dataset

METADATA_FILES = (".DS_Store", "red/.DS_Store", "red/._gray.jpg", "red/Thumbs.db", "__MACOSX/red/gray.jpg")


def write_zip_without_encoding_flag(path, class_name):
    """Write a zip with the classes `car` and `class_name`, in bytes, without the UTF-8 flag, as macOS does."""
    placeholder = "X" * len(class_name)
    with zipfile.ZipFile(path, "w") as archive:
        for directory in (placeholder, "car"):
            archive.writestr(f"{directory}/a.png", encode_image(RGB_IMAGE, "PNG"))
    path.write_bytes(path.read_bytes().replace(f"{placeholder}/a.png".encode(), class_name + b"/a.png"))
    return path


@pytest.fixture
def mixed_format_directory(tmp_path):
    """A dataset with `ENCODED_IMAGES` as the class `red`, and with the metadata files of macOS and Windows."""
    root = tmp_path / "mixed"
    for name in METADATA_FILES:
        write_file(root / name, "metadata")
    for name, encoded in ENCODED_IMAGES.items():
        (root / "red" / name).write_bytes(encoded.content)
    return root


def test_open_dataset_mixed_formats_lists_only_images(mixed_format_directory):
    dataset = open_dataset(mixed_format_directory)
    assert len(dataset.records) == len(ENCODED_IMAGES)
    assert list(dataset.classes) == ["red"]


def test_predict_mixed_formats_matches_rgb_png(trained_run, mixed_format_directory, tmp_path):
    reference_directory = tmp_path / "reference"
    reference_directory.mkdir()
    for name, encoded in ENCODED_IMAGES.items():
        encoded.expected.convert("RGB").save(reference_directory / name, "PNG")
    run = vcjax.load_run(trained_run)
    actual = [row["score"] for row in run.predict(mixed_format_directory)]
    expected = [row["score"] for row in run.predict(reference_directory)]
    assert actual == pytest.approx(expected, abs=0.01)


def test_open_dataset_unsupported_image_format_is_in_warnings(tmp_path):
    write_file(write_classification_dataset(tmp_path, 2) / "red" / "phone.CR2", "x")
    assert list(open_dataset(tmp_path).warnings.values()) == [["red/phone.CR2"]]


def test_fit_truncated_image_is_reported_in_every_output(tmp_path, run_cli):
    data_directory = write_classification_dataset(tmp_path / "data", 40)
    (data_directory / "red" / "truncated.jpg").write_bytes(encode_image(RGB_IMAGE, "JPEG")[:-200])
    run_directory = tmp_path / "run"

    results = vcjax.fit(data_directory, run_directory, make_small_config(epochs=1)).results
    assert results["unreadable"] == 1
    assert results["unreadable_files"][0].startswith("red/truncated.jpg (")
    assert "red/truncated.jpg" in (run_directory / "report.html").read_text(encoding="utf-8")
    assert "truncated.jpg" not in (run_directory / "split.json").read_text()

    metrics = json.loads(run_cli("eval", run_directory, data_directory, "--json").out)
    assert metrics["count"] == 48
    assert metrics["unreadable_files"] == results["unreadable_files"]


@pytest.mark.parametrize(
    ("layout", "pattern", "size_bytes"), [("voc", "*.xml", 3e6), ("yolo", "*.txt", 3e6), ("coco", "*.json", 2e9)]
)
def test_open_dataset_oversized_annotation_file_raises(tmp_path, layout, pattern, size_bytes):
    path = min(write_detection_dataset(tmp_path, layout, 2, 2).rglob(pattern))
    os.truncate(path, int(size_bytes))
    with pytest.raises(VcjaxError, match=f"{path.name} has .* MB, and the limit"):
        open_dataset(tmp_path)


def test_open_dataset_oversized_manifest_raises(tmp_path):
    write_file(tmp_path / "a.csv", "path,label\nred/00.png,red\n")
    os.truncate(tmp_path / "a.csv", 2 * 10**9)
    with pytest.raises(VcjaxError, match="limit for such annotations is 1,000 MB"):
        open_dataset(tmp_path / "a.csv")


def test_open_dataset_too_many_boxes_in_one_image_raises(tmp_path):
    path = min(write_detection_dataset(tmp_path, "voc", 2, 2).rglob("*.xml"))
    write_file(path, format_voc_xml([("red", 1, 1, 9, 9)] * 4097))
    with pytest.raises(VcjaxError, match=r"4,097 boxes\. The limit is 4,096"):
        open_dataset(tmp_path)


def test_open_dataset_zip_with_unflagged_utf8_names_decodes_them(tmp_path):
    archive = write_zip_without_encoding_flag(tmp_path / "a.zip", "货车".encode())
    assert list(open_dataset(archive).classes) == ["car", "货车"]


def test_open_dataset_zip_with_unknown_name_encoding_raises(tmp_path):
    archive = write_zip_without_encoding_flag(tmp_path / "a.zip", "货车".encode("gbk"))
    with pytest.raises(VcjaxError, match="file names that are not UTF-8"):
        open_dataset(archive)


def test_open_dataset_zip_with_excessive_declared_size_raises_before_reading(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("car/a.png", "car/b.png"):
            archive.writestr(name, b"x")
            archive.getinfo(name).file_size = 6 * 10**8
    monkeypatch.setattr(zipfile.ZipFile, "open", None)
    with pytest.raises(VcjaxError, match="over 100 times its size"):
        open_dataset(tmp_path / "a.zip")
