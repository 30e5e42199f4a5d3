"""Run directories as released versions wrote them. Never regenerate one: add another for a new format.

`stored/interrupted/TASK` is a run that commit 4068eb6 stopped within an epoch. `TASK.json` holds that commit's outputs
for the stopped run, and the metrics that it logged after resuming it. The `format1*` runs are finished. They have the
same architectures and data as the interrupted ones, so the compile cache can serve both.
"""

import json
import shutil

import jax
import numpy as np
import pytest

import vcjax
from tests.fixtures.box_files import write_detection_dataset
from tests.fixtures.training import fit_without_report
from tests.helpers import CLASSES, ROOT, drop_timing_fields, make_small_config, make_small_reid_config, write_veri
from vcjax.report.text import format_scores

STORED_RUNS = ROOT / "tests" / "stored"
INTERRUPTED_RUNS = STORED_RUNS / "interrupted"
TOLERANCE = {"rel": 1e-4, "abs": 1e-5}  # float32 rounding across instruction sets and JAX versions


def read_expected(task):
    return json.loads((INTERRUPTED_RUNS / f"{task}.json").read_text())


@pytest.fixture
def data_directory(task, color_dataset, tmp_path):
    """The dataset that the interrupted run of `task` was trained on."""
    if task == "reid":
        return write_veri(tmp_path / "veri")
    return write_detection_dataset(tmp_path / "voc", "voc", 8, 4) if task == "detect" else color_dataset


@pytest.fixture
def run_directory(task, tmp_path):
    return shutil.copytree(INTERRUPTED_RUNS / task, tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classify", "reid", "detect", "mae", "moby"])
def test_fit_interrupted_run_logs_recorded_metrics(task, data_directory, run_directory):
    expected = read_expected(task)
    log_path = run_directory / "metrics.jsonl"
    stored_log = log_path.read_text()

    fit_without_report(data_directory, run_directory, vcjax.load_run(run_directory).config)

    log = log_path.read_text()
    assert log.startswith(stored_log)  # a restart from step 0 would log other timings
    entries = [
        entry for entry in map(json.loads, log.removeprefix(stored_log).splitlines()) if entry["kind"] == "train"
    ]
    assert entries[0]["step"] == expected["step"] + 1
    if task == "moby":  # in the last recorded step, `dm_pix.adjust_hue` gave one pixel a wrong hue; see `rotate_hue`
        del expected["log"][-1]["loss"]
    for entry, expected_entry in zip(entries, expected["log"], strict=True):
        assert {key: entry[key] for key in expected_entry} == pytest.approx(expected_entry, **TOLERANCE)


@pytest.mark.parametrize("task", ["classify", pytest.param("detect", marks=pytest.mark.slow)])
def test_predict_interrupted_run_returns_recorded_rows(task, data_directory, run_directory):
    expected = read_expected(task)
    rows = vcjax.load_run(run_directory).predict([data_directory / name for name in expected["images"]])
    for row, expected_row in zip(rows, expected["rows"], strict=True):
        assert row["path"] == str(data_directory / expected_row.pop("path"))
        assert row["label"] == expected_row.pop("label")
        assert {key: row[key] for key in expected_row} == pytest.approx(expected_row, **TOLERANCE)


@pytest.mark.parametrize("task", ["reid"])
def test_embed_interrupted_run_returns_recorded_embeddings(task, data_directory, run_directory):
    expected = read_expected(task)
    embeddings = vcjax.load_run(run_directory).embed([data_directory / name for name in expected["images"]])
    assert embeddings == pytest.approx(np.array(expected["outputs"]), **TOLERANCE)


@pytest.mark.parametrize("task", ["mae", "moby"])
def test_model_interrupted_run_returns_recorded_outputs(task, run_directory):
    """Self-supervised runs have no `predict`. Eight evenly spaced output values are recorded for each image."""
    run = vcjax.load_run(run_directory)
    images = np.random.default_rng(0).standard_normal((2, 32, 32, 3), np.float32)
    outputs = np.asarray(jax.jit(run.model.apply)(run.variables, images)).reshape(2, -1)
    stride = outputs.shape[1] // 8 + 1
    assert outputs[:, ::stride] == pytest.approx(np.array(read_expected(task)["outputs"]), **TOLERANCE)


def copy_finished_run(name, tmp_path):
    """Copy a finished run without `results.json`, so that `fit` restores its state. Also return its results."""
    run_directory = shutil.copytree(STORED_RUNS / name, tmp_path / "run")
    results = vcjax.load_run(run_directory).results
    (run_directory / "results.json").unlink()
    return run_directory, results


def test_predict_finished_classification_run_returns_recorded_rows(color_dataset):
    rows = vcjax.load_run(STORED_RUNS / "format1").predict([color_dataset / name / "00.png" for name in CLASSES])
    assert [row["label"] for row in rows] == list(CLASSES)
    assert [row["score"] for row in rows] == pytest.approx([0.82478, 0.49274, 0.54032], abs=1e-4)


def test_evaluate_finished_classification_run_loads_best_checkpoint(color_dataset):
    assert vcjax.load_run(STORED_RUNS / "format1", "best").evaluate(color_dataset)["count"] == 9


def test_format_scores_accepts_stored_results():
    run = vcjax.load_run(STORED_RUNS / "format1")
    assert "test: 9 images" in format_scores(run.results, run.task_class)


def test_fit_finished_classification_run_reproduces_results(color_dataset, tmp_path):
    run_directory, expected = copy_finished_run("format1", tmp_path)
    actual = fit_without_report(color_dataset, run_directory, make_small_config()).results
    for row in actual["per_class"].values():
        del row["f1"]  # added in a later release
    assert {key: actual[key] for key in expected} == expected


def test_fit_finished_reid_run_reproduces_results(tmp_path):
    run_directory, results = copy_finished_run("format1-reid", tmp_path)
    expected = drop_timing_fields(results)
    actual = fit_without_report(write_veri(tmp_path / "veri"), run_directory, make_small_reid_config()).results
    assert {key: actual[key] for key in expected} == expected


def test_fit_finished_detection_run_reproduces_results(tmp_path):
    run_directory, expected = copy_finished_run("format1-detect", tmp_path)
    data_directory = write_detection_dataset(tmp_path / "data", "voc", 8, 4)
    actual = fit_without_report(data_directory, run_directory, vcjax.load_run(run_directory).config).results
    assert actual["boxes"] == expected["boxes"]
    assert actual["ap50"] == pytest.approx(expected["ap50"])
    assert actual["ap50"] > 0
