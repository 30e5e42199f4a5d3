"""End-to-end benchmark of commands in new processes: `vcjax train` up to its first step, and `vcjax predict`."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

import vcjax
from experiments.bench import inputs, jax_steps, machine
from experiments.bench.cases import Case
from experiments.bench.isolation import acquire_exclusive_access
from experiments.bench.timing import BenchmarkFn, BenchmarkOptions, make_benchmark_fn, time_interleaved
from experiments.torch_reference import weights
from vcjax.runs.directory import RunDirectory
from vcjax.runs.metrics_log import read_entries
from vcjax.tasks.base import Task
from vcjax.tasks.registry import get_task_class

_MAX_ROUNDS = 3
_POLL_INTERVAL_SECONDS = 0.05
# Gives PyTorch the allocator settings that vcjax applies to its own process.
_TORCH_ENVIRONMENT = os.environ | {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def measure_case(case: Case, options: BenchmarkOptions) -> dict[str, Any]:
    """Time `vcjax train` up to its first step, and `vcjax predict` against an equivalent PyTorch script.

    Args:
        case: Its `count` is the number of images to predict. Prediction is skipped if that is 0, and for
            re-identification.
        options: The benchmark options.

    Returns:
        The start-up time with a cold and a warm compilation cache, and the prediction times for one and all images.
    """
    acquire_exclusive_access()
    machine.initialize_devices()
    task_class = get_task_class(vcjax.recipe(case.model).task)
    scratch_directory = options.scratch_directory
    # The training set is one batch, so that the first step ends the epoch and is logged immediately.
    data_path = inputs.write_synthetic_dataset(scratch_directory / "data", task_class, case.batch_size, case.batch_size)
    overrides = jax_steps.get_config_overrides(case) | {"epochs": 1, "runtime.figure_images": 0}
    config_flags = [f"--config.{key}={value}" for key, value in overrides.items()]
    train_command = ["vcjax", "train", data_path, f"--model={case.model}", *config_flags]

    run_path = scratch_directory / "run"
    cold_seconds = _measure_time_to_first_step(train_command, run_path, run_to_completion=True)
    warm_seconds = _measure_time_to_first_step(train_command, scratch_directory / "warm_run", run_to_completion=False)
    has_predictions = case.count > 0 and not task_class.uses_identities
    predictions = _time_predictions(case, options, task_class, run_path) if has_predictions else []
    return {"cold_seconds": cold_seconds, "warm_seconds": warm_seconds, "predictions": predictions}


def _time_predictions(
    case: Case, options: BenchmarkOptions, task_class: type[Task], run_path: Path
) -> list[dict[str, Any]]:
    """Time both prediction commands with the weights of the run at `run_path`, for one image and for `case.count`."""
    scratch_directory = options.scratch_directory
    run = vcjax.load_run(run_path)
    setup = machine.create_torch_setup(run.config, run.model)
    torch_checkpoint = scratch_directory / "torch_checkpoint.pt"
    state_dict = weights.load_flax_variables(setup.create_network(), run.model, run.variables).state_dict()
    torch.save((setup, state_dict), torch_checkpoint)

    image_directory = scratch_directory / "new"
    inputs.write_synthetic_dataset(image_directory, task_class, 0, case.count)
    all_paths = sorted(image_directory.rglob("*.jpg"))
    results = []
    for paths in (all_paths[:1], all_paths):
        jax_command = ["vcjax", "predict", run_path, *paths, "--out", scratch_directory / "jax.csv"]
        torch_arguments = [torch_checkpoint, case.batch_size, scratch_directory / "torch.csv", *paths]
        implementations = {
            "vcjax": _make_command_fn(jax_command),
            "eager": _make_command_fn(["experiments.bench.torch_predict", *torch_arguments], _TORCH_ENVIRONMENT),
        }
        timings = time_interleaved(implementations, min(options.rounds, _MAX_ROUNDS), warmup_rounds=1)
        results.append({"images": len(paths), **timings})
    return results


def _start_module(command: Sequence[object], environment: dict[str, str] | None = None) -> subprocess.Popen[bytes]:
    """Start `python -m` with `command`, and discard its standard output."""
    return subprocess.Popen([sys.executable, "-m", *map(str, command)], stdout=subprocess.DEVNULL, env=environment)


def _wait_for_success(process: subprocess.Popen[bytes], module: object) -> None:
    if process.wait():
        raise vcjax.VcjaxError(f"`python -m {module}` exited with status {process.returncode}.")


def _make_command_fn(command: Sequence[object], environment: dict[str, str] | None = None) -> BenchmarkFn:
    return make_benchmark_fn(lambda: _wait_for_success(_start_module(command, environment), command[0]))


def _measure_time_to_first_step(command: Sequence[object], run_path: Path, run_to_completion: bool) -> float:
    """Return the seconds until the training `command` logs a step. Without `run_to_completion`, then kill it."""
    start_time = time.perf_counter()
    process = _start_module([*command, "--out", run_path])
    while process.poll() is None and not read_entries(RunDirectory(run_path).metrics_path):
        time.sleep(_POLL_INTERVAL_SECONDS)
    seconds = time.perf_counter() - start_time
    has_failed = bool(process.poll())
    if run_to_completion or has_failed:
        _wait_for_success(process, command[0])
    process.kill()
    process.wait()
    return round(seconds, 1)
