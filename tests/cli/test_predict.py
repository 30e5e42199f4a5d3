"""Tests for the CSV rows of `vcjax predict`."""

import csv
import io

import jax
import numpy as np
import pytest
import scipy.special
from PIL import Image

import vcjax
from tests.fixtures.box_files import make_annotated_image, write_file
from tests.fixtures.run_directories import STORED_RUNS
from tests.helpers import CLASSES, make_image

IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_STD = [0.229, 0.224, 0.225]


def test_predict_classifier_matches_manual_preprocessing(trained_run, color_dataset, run_cli):
    output = run_cli("predict", trained_run, color_dataset / "red" / "03.png", color_dataset / "green")
    rows = list(csv.DictReader(io.StringIO(output.out)))
    assert list(rows[0]) == ["path", "label", "score"]
    assert [row["label"] for row in rows] == ["red"] + ["green"] * 15

    run = vcjax.load_run(trained_run)
    pixels = np.stack([Image.open(row["path"]).resize((36, 36), Image.Resampling.BICUBIC) for row in rows])
    inputs = (pixels[:, 2:34, 2:34] / 255 - IMAGENET_MEAN) / IMAGENET_STD
    expected = scipy.special.softmax(jax.jit(run.model.apply)(run.variables, inputs), -1)
    assert [row["label"] for row in rows] == [CLASSES[label] for label in expected.argmax(-1)]
    np.testing.assert_allclose([float(row["score"]) for row in rows], expected.max(-1), atol=1e-5)
    assert run.predict(rows[0]["path"]) == [rows[0] | {"score": pytest.approx(float(rows[0]["score"]), abs=1e-5)}]


def test_predict_detector_writes_box_columns(tmp_path, run_cli):
    # Four images, so that the compilation cache has the same program as for `test_predictor.py`.
    paths = [write_file(tmp_path / f"{seed}.png", make_annotated_image(seed)[0]) for seed in range(4)]
    header, first_row, *_ = csv.reader(io.StringIO(run_cli("predict", STORED_RUNS["detect"], *paths).out))
    assert header == ["path", "label", "score", "xmin", "ymin", "xmax", "ymax"]
    assert first_row[0] == str(paths[0])
    assert all(first_row)


def test_predict_unreadable_files_writes_other_rows_with_escaped_formula(trained_run, tmp_path, run_cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_image(0, 2).save("=1+1,é.png")
    (tmp_path / "corrupt.jpg").write_text("not an image")
    output = run_cli("predict", trained_run, "corrupt.jpg", "=1+1,é.png", "missing.png", "--out", "out.csv", status=1)
    assert "corrupt.jpg" in output.err
    assert "missing.png" in output.err
    _, *rows = csv.reader((tmp_path / "out.csv").read_text(encoding="utf-8").splitlines())
    assert [row[:2] for row in rows] == [["'=1+1,é.png", "red"]]


def test_run_predict_unreadable_file_without_handler_raises(trained_run, tmp_path):
    with pytest.raises(vcjax.VcjaxError, match=r"corrupt\.jpg"):
        vcjax.load_run(trained_run).predict([write_file(tmp_path / "corrupt.jpg", "not an image")])
