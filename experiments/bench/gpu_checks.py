"""GPU queue cases that run a command: the GPU tests, a training run with the defaults, or a paper's experiment."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from experiments.bench.cases import Case
from experiments.bench.timing import BenchmarkOptions
from experiments.slugs import slugify
from vcjax.errors import VcjaxError
from vcjax.files import read_json
from vcjax.inference import memory

_ROOT = Path(__file__).resolve().parents[2]
_PRIMARY_METRICS = ("top1", "mAP", "ap50_voc07")
_SMOKE_RUN_OPTIONS = (
    "--epochs=1",
    "--image-size=32",
    "--batch-size=16",
    "--config.runtime.figure_images=0",
    "--config.runtime.steps_per_dispatch=4",
    "--config.runtime.device_data_gb=1",
)


def measure_case(case: Case, options: BenchmarkOptions) -> dict[str, Any]:
    """Run the command of a `tests`, `default` or `experiment` case.

    Args:
        case: Its `arguments` are passed to the command, and its `data` is a path relative to `options.data`.
        options: The benchmark options.

    Returns:
        The number of passed tests, the run's primary metric, or the rows of the experiment's table.

    Raises:
        VcjaxError: If the command fails, or a GPU test is skipped.
    """
    memory.disable_preallocation()  # concurrent cases use the same GPU
    if case.kind == "tests":
        return _run_tests(options)
    arguments = [*case.arguments, *(_SMOKE_RUN_OPTIONS if options.smoke_run else ()), "--json"]
    data_path = (options.data or Path()).resolve() / case.data
    run_directory = options.scratch_directory / "run"
    if case.kind == "default":
        return _run_default_training(data_path, run_directory, arguments)
    if not options.smoke_run:  # an experiment may exceed the deadline, so its runs are kept for the next invocation
        run_directory = _ROOT / "runs" / "gpu-queue" / slugify(case.data)
    return _run_experiment(case.model, data_path, run_directory / slugify(str(case)), arguments)


def _run_default_training(data_path: Path, run_directory: Path, arguments: list[str]) -> dict[str, Any]:
    results = json.loads(_run_module("vcjax", "train", data_path, "--out", run_directory, *arguments))
    config = read_json(run_directory / "run.json")["config"]
    return _summarize_scores(results) | {key: config[key] for key in ("model", "image_size", "batch_size", "epochs")}


def _run_experiment(name: str, data_path: Path, run_directory: Path, arguments: list[str]) -> dict[str, Any]:
    path_options = (f"--config=experiments/{name}.py", f"--data={data_path}", f"--out={run_directory}")
    results = json.loads(_run_module("experiments.run", *path_options, *arguments))
    return {"table": results["rows"]} if "rows" in results else _summarize_scores(results)


def _summarize_scores(results: dict[str, Any]) -> dict[str, Any]:
    metric = next(metric for metric in _PRIMARY_METRICS if metric in results)
    return {"split": results["split"], "scored": results["count"], "metric": metric, "score": round(results[metric], 4)}


def _run_tests(options: BenchmarkOptions) -> dict[str, Any]:
    report_path = options.scratch_directory / "tests.xml"
    selection = ("--on-cpu", "-k", "attention") if options.smoke_run else ()
    _run_module("pytest", "-m", "gpu", "-q", f"--junitxml={report_path}", "tests/parity/test_gpu.py", *selection)
    counts = ElementTree.parse(report_path).getroot()[0].attrib
    if int(counts["skipped"]):
        raise VcjaxError(f"{counts['skipped']} of the {counts['tests']} GPU tests were skipped.")
    return {"passed": int(counts["tests"])}


def _run_module(module: str, *arguments: object) -> str:
    """Run `python -m module`, and return its standard output. Its standard error is inherited."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    process = subprocess.run(command, cwd=_ROOT, stdout=subprocess.PIPE, text=True, check=False)
    if process.returncode:
        raise VcjaxError(f"`python -m {module}` exited with status {process.returncode}.\n{process.stdout[-4000:]}")
    return process.stdout
