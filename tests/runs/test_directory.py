"""`vcjax.fit` must not modify a finished run or an unrelated directory."""

import shutil

import filelock
import pytest

import vcjax
from tests.helpers import drop_timing_fields, make_image, make_small_config


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture
def finished_run(trained_run, tmp_path):
    """A copy of `trained_run`. The test fails if it changes any file in it."""
    run_directory = shutil.copytree(trained_run, tmp_path / "run")
    expected = read_files(run_directory)
    yield run_directory
    assert read_files(run_directory) == expected


def test_fit_finished_run_with_moved_dataset_returns_stored_results(color_dataset, trained_run, finished_run, tmp_path):
    moved_dataset = shutil.copytree(color_dataset, tmp_path / "moved")
    actual = vcjax.fit(moved_dataset, finished_run, make_small_config(**{"runtime.log_steps": 5})).results
    assert drop_timing_fields(actual) == drop_timing_fields(vcjax.load_run(trained_run).results)


def test_fit_finished_run_with_different_config_raises(color_dataset, finished_run):
    with pytest.raises(vcjax.VcjaxError, match=r"different config: epochs \(stored 4, requested 5\)"):
        vcjax.fit(color_dataset, finished_run, make_small_config(epochs=5))


def test_fit_finished_run_with_changed_image_raises(color_dataset, finished_run, tmp_path):
    changed_dataset = shutil.copytree(color_dataset, tmp_path / "changed")
    make_image(99).save(changed_dataset / "red" / "00.png")
    with pytest.raises(vcjax.VcjaxError, match="images or labels"):
        vcjax.fit(changed_dataset, finished_run, make_small_config())


def test_fit_locked_run_raises(color_dataset, finished_run):
    with filelock.FileLock(finished_run / ".lock"), pytest.raises(vcjax.VcjaxError, match="Another process"):
        vcjax.fit(color_dataset, finished_run, make_small_config())


def test_fit_non_empty_directory_raises_without_writing(color_dataset):
    expected = read_files(color_dataset)
    with pytest.raises(vcjax.VcjaxError, match="is not a run directory and is not empty: it contains blue"):
        vcjax.fit(color_dataset, color_dataset, make_small_config())
    assert read_files(color_dataset) == expected
    assert not (color_dataset / ".lock").exists()
