"""Tests for `vcjax check`."""

import json
import shutil

import pytest
from PIL import Image

import vcjax
from tests.fixtures.box_files import write_detection_dataset, write_file
from tests.fixtures.images import make_photo
from tests.helpers import CLASSES, write_classification_dataset


@pytest.fixture
def data_directory(tmp_path):
    """22 files, with an exact duplicate across labels, a near duplicate across splits, and an unreadable file."""
    directory = tmp_path / "data"
    write_classification_dataset(directory / "train", 4)
    write_classification_dataset(directory / "test", 2, seed=1)
    shutil.copy(directory / "train" / "red" / "00.png", directory / "train" / "blue" / "copy.png")
    make_photo(1).save(directory / "train" / "red" / "photo.png")
    make_photo(1).resize((240, 200)).save(directory / "test" / "red" / "resized.jpg")
    write_file(directory / "test" / "green" / "corrupt.jpg", "not an image")
    return directory


def test_check_json_reports_statistics_without_modifying_data(data_directory, run_cli):
    expected_paths = sorted(data_directory.rglob("*"))
    report = json.loads(run_cli("check", data_directory, "--json").out)
    assert (report["layout"], report["task"], report["count"]) == ("folders", "classify", 22)
    assert report["classes"]["red"] == {"count": 8, "boxes": 0, "splits": {"train": 5, "test": 3}}
    assert report["sizes"]["median"] == {"width": 40, "height": 36}
    assert report["sizes"]["largest"] == {"width": 240, "height": 200}
    assert report["unreadable"] == ["test/green/corrupt.jpg (not an image in a known format)"]
    (exact,), (near,) = report["duplicates"].values()
    assert (exact["labels"], exact["across_labels"], exact["across_splits"]) == (["blue", "red"], True, False)
    assert (near["files"], near["across_splits"]) == (["test/red/resized.jpg", "train/red/photo.png"], True)
    assert Image.open(report["sheet"]).height > 500
    assert sorted(data_directory.rglob("*")) == expected_paths


def test_check_text_names_every_problem(data_directory, tmp_path, run_cli):
    actual = run_cli("check", data_directory, "--sheet", tmp_path / "sheet.png").out
    assert "  class  images  train  test\n  blue        7      5     2\n" in actual
    for expected in ("corrupt.jpg", "over 1%", "(across splits test, train)", "(across labels blue, red)", "sheet.png"):
        assert expected in actual


def test_check_sheet_path_of_user_image_is_refused(data_directory, run_cli):
    image_path = data_directory / "train" / "red" / "00.png"
    assert "would replace" in run_cli("check", data_directory, "--sheet", image_path, status=1).err


def test_check_detection_data_reports_boxes(tmp_path, run_cli):
    data = write_detection_dataset(tmp_path / "voc", "voc", 4, 2)
    assert "6 images, 9 boxes" in run_cli("check", data, "--sheet", tmp_path / "sheet.png").out
    assert Image.open(tmp_path / "sheet.png").width > 500


def test_check_no_readable_image_returns_report_without_sheet(tmp_path):
    for name in CLASSES:
        write_file(tmp_path / name / "a.jpg", "not an image")
    report = vcjax.check(tmp_path)
    assert (len(report["unreadable"]), report["sheet"], report["sizes"]) == (3, None, {})
