"""A resumable queue of all measurements that need a GPU, in order of priority and with a deadline."""

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from experiments.bench import runner
from experiments.bench.cases import PAPER_SIZES, RESULTS_DIRECTORY, SUBSET_DIRECTORIES, SUITES, Case
from experiments.slugs import slugify
from vcjax.errors import VcjaxError
from vcjax.files import get_cache_directory, read_json

_MAX_JOBS = 6  # with more concurrent compilations, none finishes before the deadline
# The model, input size, batch size and optimizations to toggle.
_ABLATIONS = [
    ("dsicbamnet", 224, 32, ("multi_step", "convolution_graphs", "packed_state", "fused_norms", "pointwise_matmul")),
    ("indvit", 224, 32, ("composed_inception", "indexed_max_pool", "fused_norms")),
    ("reid_multiscale", 256, 64, ("dense_deformable", "pointwise_matmul", "fused_norms")),
    ("swin_tiny_patch4_window7_224", 224, 32, ("biased_attention", "packed_state")),
    ("cascade_rcnn_resnet18", 512, 4, ("loop_free_detection",)),
]
# The experiment, dataset layout and table numbers.
_TABLES = [
    ("simam", "stanford_cars", (3, 4)),
    ("msptf", "rdd2022", (4, 6)),
    ("indvit", "flowers102", (3, 4, 5)),
    ("dsicbam", "stanford_cars", (5, 6)),
    ("msptf", "dhaka_ai", (2, 3)),
    ("indvit", "cifar10", (3, 4, 5)),
]
_SUBSET_OPTIONS = "--subset=rdd2022-subset", "--image-size=512", "--epochs=12"


def _make_experiment_case(experiment: str, data: str, *arguments: str) -> Case:
    return Case("experiment", experiment, 0, 0, data=data, arguments=arguments)


CASE_GROUPS: dict[str, list[Case]] = {
    "Tests and default runs": [
        Case("tests", "gpu", 0, 0),
        *(
            Case("default", task, 0, 0, data=SUBSET_DIRECTORIES[model])
            for task, model in {"classify": "dsicbamnet", "reid": "reid_multiscale", "detect": "msptf_tiny"}.items()
        ),
    ],
    "Epoch and step time against PyTorch": [
        Case("training", model, size, batch_size, 64 * batch_size, target=2)
        for model, (size, batch_size) in PAPER_SIZES.items()
    ],
    "Ablation of the GPU optimizations": [
        Case("ablation", model, size, batch_size, precision="bfloat16", arguments=optimizations)
        for model, size, batch_size, optimizations in _ABLATIONS
    ],
    "MSPTF at input size 512, and accuracy parity in bfloat16": [
        *(_make_experiment_case("msptf", "RDD2022", f"--table={table}", *_SUBSET_OPTIONS) for table in (4, 6)),
        *(case for case in SUITES["mirror"] if case.precision == "bfloat16"),
    ],
    "Tables on the complete datasets": [
        _make_experiment_case("simam", "complete/stanford_cars"),
        *(
            _make_experiment_case(experiment, f"complete/{layout}", f"--table={table}")
            for experiment, layout, tables in _TABLES
            for table in tables
        ),
    ],
}
"""The queue's cases by group title, in order of priority."""


def run_pending_cases(
    options: dict[str, Any], only: re.Pattern[str], directory: Path | None, deadline: float | None, jobs: int | None
) -> int:
    """Measure the cases that no record in `directory` contains, and print a summary.

    Args:
        options: Fields of `BenchmarkOptions`. With `smoke_run`, the cases are small and need no GPU.
        only: Selects the cases whose name it matches.
        directory: Contains one record per machine; by default `experiments/results/gpu`.
        deadline: The `time.monotonic` value at which running cases are stopped and left for the next invocation.
        jobs: The number of cases that compile concurrently; by default one for every two cores, up to 6.

    Returns:
        The exit status: 1 if a case failed, and otherwise 0.

    Raises:
        VcjaxError: If there is no NVIDIA GPU, or a smoke run has no `directory`.
    """
    is_smoke_run = options["smoke_run"]
    if is_smoke_run and not directory:
        raise VcjaxError("--rehearse requires --out=DIRECTORY, to keep its results out of the published records.")
    machine = runner.describe_machine()
    if not is_smoke_run and "NVIDIA" not in machine["hardware"]:
        raise VcjaxError(f"The GPU queue requires an NVIDIA GPU; got {machine['hardware']}. Try --rehearse.")

    directory = directory or RESULTS_DIRECTORY / "gpu"
    directory.mkdir(parents=True, exist_ok=True)
    record_path = _choose_record_path(directory, machine)
    jobs = jobs or min(max(len(os.sched_getaffinity(0)) // 2, 1), _MAX_JOBS)
    # The cache preserves the compilations of a case that is stopped at the deadline.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(get_cache_directory("xla")))

    case_groups = {
        title: [case.to_smoke_case() if is_smoke_run else case for case in cases if only.search(str(case))]
        for title, cases in CASE_GROUPS.items()
    }
    pending_cases = _filter_pending_cases(itertools.chain(*case_groups.values()), directory)
    runnable_cases = [case for case in pending_cases if _has_data(case, options["data"])]
    succeeded = True
    # An experiment runs alone, because a paper's full recipe may need all of the GPU's memory.
    for is_exclusive, cases in itertools.groupby(runnable_cases, lambda case: case.kind == "experiment"):
        job_count = 1 if is_exclusive else jobs
        _, group_succeeded = runner.run_cases(
            list(cases), options, record_path, resume=True, deadline=deadline, jobs=job_count, machine=machine
        )
        succeeded &= group_succeeded

    _print_progress(case_groups, directory, options["data"])
    print(f"The records are in {directory}." + ("" if succeeded else " Some cases failed; their errors are above."))
    return 0 if succeeded else 1


def _has_data(case: Case, data_directory: Path | None) -> bool:
    return not case.data or (data_directory is not None and (data_directory / case.data).exists())


def _filter_pending_cases(cases: Iterable[Case], directory: Path) -> list[Case]:
    """Return the `cases` that are in no record in `directory`, from any machine."""
    recorded = {result["case"] for path in directory.glob("*.json") for result in read_json(path)["rows"]}
    return [case for case in cases if str(case) not in recorded]


def _print_progress(case_groups: dict[str, list[Case]], directory: Path, data_directory: Path | None) -> None:
    for number, (title, cases) in enumerate(case_groups.items(), 1):
        pending_cases = _filter_pending_cases(cases, directory)
        line = f"{number}. {title}: {len(cases) - len(pending_cases)} of {len(cases)} recorded"
        if missing_datasets := {case.data for case in pending_cases if not _has_data(case, data_directory)}:
            line += f"; --data lacks {', '.join(sorted(missing_datasets))}"
        print(line)


def _choose_record_path(directory: Path, machine: runner.BenchmarkRecord) -> Path:
    """Return the record with the hardware and versions of `machine`, or else an unused path named after the device."""
    device_name = slugify(machine["hardware"].rpartition(" x ")[2])
    path = directory / f"{device_name}.json"
    number = 1
    while path.exists() and not runner.is_record_from_machine(read_json(path), machine):
        number += 1
        path = directory / f"{device_name}-{number}.json"
    return path
