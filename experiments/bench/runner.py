"""Execution of benchmark cases in subprocesses, with results saved to a resumable JSON record."""

import concurrent.futures
import dataclasses
import functools
import importlib
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from experiments.bench.cases import Case, CaseKind
from experiments.bench.isolation import WorkerPool, run_in_subprocess
from experiments.bench.timing import BenchmarkOptions
from vcjax.console import get_logger
from vcjax.errors import VcjaxError
from vcjax.files import read_json, write_json

logger = get_logger(__name__)

BenchmarkRecord = dict[str, Any]
"""The header from `describe_machine`, with one result per case in `rows`."""

# The module with the `measure_case` function for each kind of case. These modules are imported only in subprocesses,
# because the parent process must not initialize a device.
_MODULE_BY_KIND: dict[CaseKind, str] = {
    "steps": "steps",
    "inference": "steps",
    "epochs": "epochs",
    "training": "epochs",
    "commands": "commands",
    "mirror": "accuracy_parity",
    "scoring": "scoring",
    "static": "static",
    "ablation": "ablation",
    "tests": "gpu_checks",
    "default": "gpu_checks",
    "experiment": "gpu_checks",
}


def run_cases(
    cases: list[Case],
    options: dict[str, Any],
    record_path: Path | None,
    resume: bool,
    deadline: float | None,
    jobs: int = 1,
    machine: BenchmarkRecord | None = None,
) -> tuple[BenchmarkRecord, bool]:
    """Measure each case in a separate subprocess.

    Args:
        cases: The cases to measure.
        options: Fields of `BenchmarkOptions`, without `scratch_directory` and `is_concurrent`.
        record_path: The JSON file to extend after each case, or None to save nothing.
        resume: Whether to skip the cases that the file already contains.
        deadline: The `time.monotonic` value at which unfinished cases are stopped, or None for no timeout.
        jobs: The number of cases that compile concurrently.
        machine: The result of `describe_machine`, if the caller already has it.

    Returns:
        The record, and whether no case failed. A case that timed out does not count as failed.

    Raises:
        VcjaxError: If `record_path` was recorded with other hardware or package versions.
    """
    is_static = cases[0].kind == "static"
    record = _load_record(record_path, machine or describe_machine(is_static), is_static)
    results = {result["case"]: result for result in record["rows"]}
    case_order = dict.fromkeys([*results, *map(str, cases)])
    pending_cases = [case for case in cases if not (resume and str(case) in results)]
    worker_pool = WorkerPool()

    def run_case(case: Case) -> dict[str, Any]:
        if worker_pool.is_terminated or (deadline and time.monotonic() > deadline):
            raise TimeoutError
        logger.info(f"Measuring {case}")
        with tempfile.TemporaryDirectory() as directory:
            case_options = BenchmarkOptions(**options, scratch_directory=Path(directory), is_concurrent=jobs > 1)
            measurements = run_in_subprocess(
                _measure_case, case, case_options, deadline=deadline, worker_pool=worker_pool
            )
        return {"case": str(case), **dataclasses.asdict(case), "arguments": list(case.arguments), **measurements}

    succeeded = True
    timed_out_count = 0
    with concurrent.futures.ThreadPoolExecutor(jobs) as executor:
        try:
            case_by_future = {executor.submit(run_case, case): case for case in pending_cases}
            for future in concurrent.futures.as_completed(case_by_future):
                case = case_by_future[future]
                try:
                    results[str(case)] = future.result()
                except TimeoutError:
                    timed_out_count += 1
                except VcjaxError as error:
                    logger.warning(f"{case} failed: {error}")
                    succeeded = False
                else:
                    record["rows"] = [results[name] for name in case_order if name in results]
                    if record_path:
                        write_json(record_path, record)
        finally:
            worker_pool.terminate()
    if timed_out_count:
        logger.warning(
            f"Timed out with {timed_out_count} cases left. Run the same command with the same record to resume."
        )
    return record, succeeded


def describe_machine(is_static: bool = False) -> BenchmarkRecord:
    """Return the hardware, precision and versions for a record. With `is_static`, the hardware is the target GPU."""
    return run_in_subprocess(functools.partial(_describe_environment, "static" if is_static else "machine"))


def is_record_from_machine(record: Any, machine: BenchmarkRecord) -> bool:
    """Return whether `record` is a benchmark record whose header has all the values in `machine`."""
    return isinstance(record, dict) and "rows" in record and all(record.get(key) == machine[key] for key in machine)


def _load_record(path: Path | None, machine: BenchmarkRecord, is_static: bool) -> BenchmarkRecord:
    """Return the record at `path`, or an empty record for `machine` if there is none."""
    empty_record: BenchmarkRecord = machine | {"rows": []}
    if not (path and path.exists()):
        return empty_record
    record = read_json(path)
    if is_record_from_machine(record, machine):
        return record
    # Any machine can recompute static costs, so a record with other package versions is safe to replace.
    if is_static and is_record_from_machine(record, {"hardware": machine["hardware"]}):
        return empty_record
    raise VcjaxError(f"{path} is not a record of this machine and these versions. Move it, or choose another --out.")


def _describe_environment(module_name: str) -> BenchmarkRecord:
    return importlib.import_module(f"experiments.bench.{module_name}").describe_environment()


def _measure_case(case: Case, options: BenchmarkOptions) -> dict[str, Any]:
    # The caches start empty, so that the first start is a cold start.
    os.environ["VCJAX_CACHE"] = str(options.scratch_directory / "cache")
    if case.kind == "commands" or not options.is_concurrent:
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    module = importlib.import_module(f"experiments.bench.{_MODULE_BY_KIND[case.kind]}")
    return module.measure_case(case, options)
