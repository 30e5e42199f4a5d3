"""A run's result must not depend on the number of devices or processes."""

import functools
import json
import shutil
from types import SimpleNamespace
from unittest import mock

import numpy as np
import orbax.checkpoint as ocp
import pytest

import vcjax
from tests.fixtures.box_files import write_detection_dataset
from tests.fixtures.processes import run_cli_process, start_cluster
from tests.fixtures.training import assert_runs_close, fit_without_report, skip_report
from tests.helpers import CLASSES, ROOT, SMALL_INDVIT_ARGS, format_config_flags, read_logged_metric
from vcjax.ops import dispatch

pytestmark = pytest.mark.slow

COMMON_OVERRIDES = {
    "pretrained": False,
    "image_size": 32,
    "batch_size": 8,
    "epochs": 2,
    "loss.contrastive": 1,
    "model_args.dropout": 0.2,
    "model_args.drop_path": 0.2,
    # Adam turns the rounding error of a gradient that is exactly zero, such as a key bias's, into a full step. SGD
    # allows a tight tolerance.
    "optimizer.name": "sgd",
    "optimizer.learning_rate": 0.02,
    "runtime.log_steps": 1,
    "runtime.figure_images": 0,
}
INDVIT_ARGS = SMALL_INDVIT_ARGS | {"depth": 2, "cnn_widths": (16, 16)}
MODEL_OVERRIDES = {
    "indvit": {"model": "indvit_tiny", **{f"model_args.{name}": value for name, value in INDVIT_ARGS.items()}},
    "resnet": {"model": "resnet18", "model_args.depths": [1, 1], "model_args.width": 8, "accumulate": 2},
}


def make_arguments(data, run_directory, model, **changes):
    flags = format_config_flags(COMMON_OVERRIDES | MODEL_OVERRIDES[model] | changes)
    return ["train", data, "--out", run_directory, *flags]


def copy_run_before_last_commit(run_directory, destination):
    """Copy the run as a crash would leave it while the checkpoint of step 8 is written."""
    finalize = ocp.PyTreeCheckpointHandler.finalize

    def copy_and_finalize(self, directory):
        if "last/8" in str(directory) and not destination.exists():
            shutil.copytree(run_directory, destination)
        return finalize(self, directory)

    return mock.patch.object(ocp.PyTreeCheckpointHandler, "finalize", copy_and_finalize)


def use_gpu_target():
    return dispatch.use_target(dispatch.Target("gpu"))


@pytest.fixture(scope="module")
def get_one_device_run(color_dataset, tmp_path_factory):
    @functools.cache
    def train(model):
        run_directory, overrides = tmp_path_factory.mktemp(model), COMMON_OVERRIDES | MODEL_OVERRIDES[model]
        run = fit_without_report(color_dataset, run_directory, vcjax.recipe(overrides["model"]).override(overrides))
        assert run.results["count"] == 9
        return run_directory

    return train


@pytest.fixture(scope="module", params=MODEL_OVERRIDES)
def four_device_run(request, color_dataset, tmp_path_factory):
    """A finished run on four devices, and an unfinished copy of it."""
    root = tmp_path_factory.mktemp("four_devices")
    directory, unfinished_copy = root / "run", root / "copy"
    log = run_cli_process(
        make_arguments(color_dataset, directory, request.param),
        device_count=4,
        patch=functools.partial(copy_run_before_last_commit, directory, unfinished_copy),
    )
    return SimpleNamespace(model=request.param, directory=directory, unfinished_copy=unfinished_copy, log=log)


def test_four_devices_match_one_device(four_device_run, get_one_device_run):
    assert "Devices: 4 x cpu" in four_device_run.log
    assert_runs_close(four_device_run.directory, get_one_device_run(four_device_run.model))


def test_four_device_checkpoint_resumes_on_one_device(four_device_run, get_one_device_run, color_dataset, run_cli):
    expected_directory = get_one_device_run(four_device_run.model)
    with skip_report():
        log = run_cli(*make_arguments(color_dataset, four_device_run.unfinished_copy, four_device_run.model)).err
    assert "Resuming from step 4" in log
    assert_runs_close(four_device_run.unfinished_copy, expected_directory)


@pytest.mark.parametrize(
    ("model", "device_count", "figure_images"), [("indvit", 1, 0), ("resnet", 2, 2)], ids=["indvit", "resnet"]
)
def test_two_processes_match_one_device(
    color_dataset, get_one_device_run, tmp_path, model, device_count, figure_images
):
    expected_directory = get_one_device_run(model)
    arguments = [*make_arguments(color_dataset, tmp_path, model, **{"runtime.figure_images": figure_images}), "--json"]
    with start_cluster(arguments, device_count=device_count, writes_report=figure_images > 0) as (main, worker):
        log = main.wait_for_exit()
        worker.wait_for_exit()
        assert json.loads(main.read_stdout())["count"] == 9
        assert worker.read_stdout() == ""
    assert "in 2 processes" in log
    assert "Could not write" not in log
    assert_runs_close(tmp_path, expected_directory)


def test_two_processes_with_gpu_target_match_one_device(color_dataset, get_one_device_run, tmp_path):
    expected_directory = get_one_device_run("resnet")
    changes = {"runtime.steps_per_dispatch": 3, "runtime.device_data_gb": 1}
    arguments = make_arguments(color_dataset, tmp_path, "resnet", **changes)
    with start_cluster(arguments, device_count=2, patch=use_gpu_target) as processes:
        for process in processes:
            assert "in device memory" in process.wait_for_exit()
    assert_runs_close(tmp_path, expected_directory)


def test_two_device_detector_matches_stored_one_device_run(tmp_path):
    expected_directory, run_directory = ROOT / "tests" / "stored" / "format1-detect", tmp_path / "run"
    data = write_detection_dataset(tmp_path / "data", "voc", 8, 4)
    config = vcjax.load_run(expected_directory).config
    flags = [f"--model={config.model}", *format_config_flags(config._to_flat_dict())]

    run_cli_process(["train", data, "--out", run_directory, *flags], device_count=2)

    actual = read_logged_metric(run_directory, "train", "loss")
    np.testing.assert_allclose(actual, read_logged_metric(expected_directory, "train", "loss"), rtol=1e-3)
    assert vcjax.load_run(run_directory).classes == list(CLASSES)
