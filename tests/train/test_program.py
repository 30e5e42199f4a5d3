"""The accelerator code path, forced on for the CPU: multi-step dispatch and a dataset in device memory."""

import signal

import pytest

import vcjax
from tests.fixtures.training import assert_runs_close, assert_variables_equal, fit_without_report
from tests.helpers import make_small_config, read_logged_metric
from vcjax.ops import dispatch
from vcjax.train.eta import EtaEstimator
from vcjax.train.program import get_steps_per_dispatch
from vcjax.train.signals import TrainingInterrupted

# Adam normalizes each gradient, which amplifies the rounding error of a small one. SGD allows a tight tolerance.
SGD_CONFIG = make_small_config(**{"optimizer.name": "sgd"})
MULTI_STEP_CONFIG = SGD_CONFIG.override(
    {"runtime.steps_per_dispatch": 3, "runtime.device_data_gb": 1, "runtime.eval_batch_size": 16}
)
GPU_TARGET = dispatch.Target("gpu")


@pytest.fixture(scope="module")
def multi_step_run(color_dataset, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("multi_step")
    fit_without_report(color_dataset, run_directory, MULTI_STEP_CONFIG)
    return run_directory


def test_multi_step_dispatch_matches_single_steps(color_dataset, multi_step_run, tmp_path):
    fit_without_report(color_dataset, tmp_path, SGD_CONFIG)
    assert_runs_close(multi_step_run, tmp_path)


@pytest.mark.slow
def test_gpu_target_with_accumulation_matches_cpu_target(color_dataset, tmp_path, capsys):
    config = SGD_CONFIG.override({"accumulate": 2, "report": "best", "optimizer.ema": 0.5, "runtime.log_steps": 3})
    fit_without_report(color_dataset, tmp_path / "cpu", config)
    capsys.readouterr()
    with dispatch.use_target(GPU_TARGET):
        fit_without_report(color_dataset, tmp_path / "gpu", config)
    assert capsys.readouterr().err.count("XLA is compiling") == 2
    assert_runs_close(tmp_path / "gpu", tmp_path / "cpu")


def test_multi_step_dispatch_after_sigterm_resumes_exactly(
    color_dataset, multi_step_run, tmp_path, monkeypatch, capsys
):
    with monkeypatch.context() as patch, pytest.raises(TrainingInterrupted, match="at step 2 of 16"):
        patch.setattr(EtaEstimator, "record_steps", lambda *_: signal.raise_signal(signal.SIGTERM))
        vcjax.fit(color_dataset, tmp_path, MULTI_STEP_CONFIG.override({"runtime.checkpoint_steps": 2}))
    assert "val split's images in device memory" in capsys.readouterr().err

    fit_without_report(color_dataset, tmp_path, MULTI_STEP_CONFIG.override({"runtime.checkpoint_steps": 7}))

    assert_variables_equal(tmp_path, multi_step_run)
    assert read_logged_metric(tmp_path, "train", "loss") == read_logged_metric(multi_step_run, "train", "loss")


@pytest.mark.parametrize(
    ("model", "device_count", "expected_on_gpu"),
    [("indvit", 1, 10), ("indvit", 8, 32), ("reid_baseline", 1, 4), ("msptf", 8, 1)],
)
def test_get_steps_per_dispatch_default_depends_on_target(model, device_count, expected_on_gpu):
    assert get_steps_per_dispatch(vcjax.recipe(model), device_count) == 1
    with dispatch.use_target(GPU_TARGET):
        assert get_steps_per_dispatch(vcjax.recipe(model), device_count) == expected_on_gpu
