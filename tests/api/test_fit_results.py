"""Tests for when `fit` writes `results.json`. Each test resumes a copy of a trained run at its last step."""

import shutil

import pytest

import vcjax
from tests.helpers import make_small_config
from vcjax.runs.checkpoints import CheckpointStore
from vcjax.visualization import charts


@pytest.fixture
def run_directory(trained_run, tmp_path):
    return shutil.copytree(trained_run, tmp_path / "gate [v2]", ignore=shutil.ignore_patterns("*.png", "report.html"))


def make_failing_function(error):
    def fail(*arguments):
        raise error

    return fail


def test_fit_figure_error_writes_results_and_other_figures(run_directory, color_dataset, monkeypatch, capsys):
    (run_directory / "results.json").unlink()
    for name in ("draw_training_curves", "draw_confusion_matrix"):
        monkeypatch.setattr(charts, name, make_failing_function(ValueError("bad axis")))
    assert vcjax.fit(color_dataset, run_directory, make_small_config()).results["count"] == 9
    assert (run_directory / "figures" / "per_class.png").exists()
    assert (run_directory / "report.html").exists()
    assert "confusion.png (ValueError: bad axis)" in capsys.readouterr().err


def test_fit_interrupted_in_figures_keeps_results_and_resumes_drawing(run_directory, color_dataset, monkeypatch):
    (run_directory / "results.json").unlink()
    monkeypatch.setattr("vcjax.report.run.write_run_report", make_failing_function(KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt):
        vcjax.fit(color_dataset, run_directory, make_small_config())
    assert vcjax.load_run(run_directory).results["count"] == 9
    monkeypatch.setattr("vcjax.report.run.write_run_report", lambda directory, *_: directory.report_path.touch())
    vcjax.fit(color_dataset, run_directory, make_small_config())
    assert (run_directory / "report.html").exists()


def corrupt_checkpoint(run_directory):
    for path in (run_directory / "checkpoints" / "last").rglob("manifest.ocdbt"):
        path.unlink()


def test_fit_finished_run_with_corrupt_checkpoint_raises(run_directory, color_dataset):
    corrupt_checkpoint(run_directory)
    with pytest.raises(vcjax.VcjaxError, match="Cannot read the checkpoint"):
        vcjax.fit(color_dataset, run_directory, make_small_config())


def test_fit_corrupt_final_checkpoint_writes_no_results(run_directory, color_dataset, monkeypatch):
    (run_directory / "results.json").unlink()
    close = CheckpointStore.close

    def close_and_corrupt(store):
        close(store)
        corrupt_checkpoint(run_directory)

    monkeypatch.setattr(CheckpointStore, "close", close_and_corrupt)
    with pytest.raises(vcjax.VcjaxError, match="Cannot read the checkpoint"):
        vcjax.fit(color_dataset, run_directory, make_small_config())
    assert not (run_directory / "results.json").exists()
