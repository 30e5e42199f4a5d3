"""Tests for `vcjax explain`."""

import csv
import io

import pytest
from PIL import Image

import vcjax
from tests.fixtures.box_files import make_annotated_image, write_file
from tests.fixtures.run_directories import STORED_RUNS
from tests.helpers import make_image, write_classification_dataset


@pytest.fixture
def image_directory(tmp_path):
    return write_classification_dataset(tmp_path / "images", 1, classes=("blue", "red"))


def test_explain_repeated_in_input_directory_matches_predict(trained_run, image_directory, run_cli):
    write_file(image_directory / "corrupt.jpg", "not an image")
    for _ in range(2):  # the second call must skip and replace the first call's figures
        output = run_cli("explain", trained_run, image_directory, "--out", image_directory, status=1)
        rows = list(csv.DictReader(io.StringIO(output.out)))
        assert "corrupt.jpg" in output.err
        assert [row["label"] for row in rows] == ["blue", "red"]
    expected = vcjax.load_run(trained_run).predict([row["path"] for row in rows])
    assert [float(row["score"]) for row in rows] == pytest.approx([row["score"] for row in expected], abs=1e-5)
    assert rows[1]["figure"].endswith("red/00.png.explained.png")
    assert Image.open(rows[1]["figure"]).width > 800


def test_explain_user_image_at_figure_path_is_refused(trained_run, image_directory, run_cli):
    make_image(0).save(image_directory / "red" / "00.png.explained.png")
    assert "would replace" in run_cli("explain", trained_run, image_directory, "--out", image_directory, status=1).err


@pytest.mark.slow
def test_explain_reid_run_writes_figure_without_label(tmp_path):
    image_path = write_file(tmp_path / "a.png", make_annotated_image(0)[0])
    (row,) = vcjax.load_run(STORED_RUNS["reid"]).explain(image_path, tmp_path / "figures")
    assert row["label"] == ""
    assert Image.open(row["figure"]).width > 800


@pytest.mark.slow
def test_explain_detector_run_writes_figure_of_top_detection(tmp_path):
    image_path, run = write_file(tmp_path / "a.png", make_annotated_image(0)[0]), vcjax.load_run(STORED_RUNS["detect"])
    (row,) = run.explain(image_path, tmp_path / "figures")
    assert row["label"] == run.predict(image_path)[0]["label"]
    assert Image.open(row["figure"]).width > 800
