"""Benchmark vcjax against PyTorch, with each case in a separate process, and print the results as Markdown."""

import argparse
import dataclasses
import functools
import importlib.util
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from experiments.bench import gpu_queue, runner, tables
from experiments.bench.cases import RESULTS_DIRECTORY, SUITE_TIMEOUT_MINUTES, SUITES, Case, CaseKind
from vcjax import VcjaxError
from vcjax.cli.common import execute_command

# The syntax and the help text of the option for each kind of case.
_CASE_OPTIONS: dict[CaseKind, tuple[str, str]] = {
    "steps": (
        "MODEL:SIZE:BATCH",
        "training step time, throughput, MFU, compile time and memory; SIZE is the input size",
    ),
    "inference": ("MODEL:SIZE:BATCH", "inference latency, throughput and MFU"),
    "epochs": ("MODEL:SIZE:BATCH[:IMAGES]", "epoch and evaluation time, including JPEG decoding"),
    "commands": ("MODEL:SIZE:BATCH[:IMAGES]", "start-up time of `vcjax train`, and total time of `vcjax predict`"),
    "mirror": ("MODEL:SIZE:BATCH[:EPOCHS]", "accuracy parity with the PyTorch reference, on --data"),
    "scoring": ("QUERIES:GALLERY[:rerank]", "time and memory of the retrieval metrics"),
}
_DEFAULT_CASES = [Case("steps", "vit_small_patch16_224", 224, 8), Case("steps", "resnet50", 224, 8)]
_DEFAULT_PARITY_EPOCHS = 10
_DEFAULT_BATCH_COUNT = 8
_POSITIVE_INTEGER = r"([1-9]\d*)"


def _parse_case(kind: CaseKind, text: str) -> Case:
    """Parse one value of the option `--{kind}`."""
    syntax = _CASE_OPTIONS[kind][0]
    syntax_error = argparse.ArgumentTypeError(f"expected {syntax}; got {text!r}")
    if kind == "scoring":
        if not (match := re.fullmatch(rf"{_POSITIVE_INTEGER}:{_POSITIVE_INTEGER}(:rerank)?", text)):
            raise syntax_error
        query_count, gallery_count, rerank = match.groups()
        return Case(kind, "reranked" if rerank else "cosine", 0, int(query_count), int(gallery_count))

    if not (match := re.fullmatch(rf"(\w+):{_POSITIVE_INTEGER}:{_POSITIVE_INTEGER}(?::{_POSITIVE_INTEGER})?", text)):
        raise syntax_error
    model, image_size, batch_size, count = match.groups()
    if kind in ("steps", "inference"):
        if count:
            raise syntax_error
        return Case(kind, model, int(image_size), int(batch_size))
    default_count = _DEFAULT_PARITY_EPOCHS if kind == "mirror" else _DEFAULT_BATCH_COUNT * int(batch_size)
    return Case(kind, model, int(image_size), int(batch_size), int(count or default_count))


def _select_cases(args: argparse.Namespace) -> list[Case]:
    """Return the suite's cases that match `--only`, followed by the explicit cases, without duplicates."""
    explicit_cases = [case for kind in _CASE_OPTIONS for case in getattr(args, kind)]
    suite = SUITES.get(args.suite, [] if explicit_cases else _DEFAULT_CASES)
    cases = [case for case in suite if args.only.search(str(case))] + explicit_cases
    if not cases:
        raise VcjaxError(f"--only={args.only.pattern} matches none of the cases {', '.join(map(str, suite))}.")
    if not args.data and any(case.kind == "mirror" for case in cases):
        raise VcjaxError("Accuracy parity cases (--mirror and the mirror suites) require --data.")

    if args.rehearse:
        cases = [case.to_smoke_case() for case in cases]
    overrides = {name: value for name in ("precision", "pretrained") if (value := getattr(args, name))}
    return list(dict.fromkeys(dataclasses.replace(case, **overrides) for case in cases))


def _run_benchmark(args: argparse.Namespace) -> int:
    timeout_minutes = args.minutes or SUITE_TIMEOUT_MINUTES.get(args.suite)
    deadline = time.monotonic() + 60 * timeout_minutes if timeout_minutes else None
    is_static = args.suite == "gpu-static"
    has_torch = all(importlib.util.find_spec(package) for package in ("torch", "timm"))
    if sys.platform != "linux" or not (is_static or has_torch):
        raise VcjaxError('The benchmark requires Linux, PyTorch and timm: pip install -e ".[parity]"')

    options = {"rounds": 1 if args.rehearse else args.rounds, "compiled": not args.eager_only, "data": args.data}
    if args.suite == "gpu-queue":
        options["smoke_run"] = args.rehearse
        return gpu_queue.run_pending_cases(options, args.only, args.out, deadline, args.jobs)

    record_path = args.out
    if is_static and not (record_path or args.rehearse or args.precision or args.pretrained):
        record_path = RESULTS_DIRECTORY / "gpu_static.json"
    resume = bool(args.suite) and not (args.again or is_static)
    record, succeeded = runner.run_cases(_select_cases(args), options, record_path, resume, deadline, args.jobs or 1)
    print(tables.format_record(record))
    return 0 if succeeded else 1


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m experiments.bench", description=__doc__)
    parser.add_argument("--suite", choices=[*SUITES, "gpu-queue"], help="run the cases behind a table in the docs")
    parser.add_argument(
        "--only",
        type=re.compile,
        default="",
        metavar="REGEX",
        help="run only the suite's cases that match, such as epochs: or steps:indvit",
    )
    for kind, (syntax, help_text) in _CASE_OPTIONS.items():
        parse_case = functools.partial(_parse_case, kind)
        parser.add_argument(f"--{kind}", nargs="*", default=[], type=parse_case, metavar=syntax, help=help_text)
    parser.add_argument(
        "--data", type=Path, help="the dataset for --epochs and --mirror; with --suite, the directory of the datasets"
    )
    parser.add_argument("--precision", choices=("float32", "bfloat16"), help="the compute dtype; by default per device")
    parser.add_argument("--pretrained", action="store_true", help="start from each recipe's pretrained weights")
    parser.add_argument("--rounds", type=int, default=5, help="the number of interleaved timing rounds")
    parser.add_argument("--jobs", type=int, help="the number of cases that compile concurrently; timing is exclusive")
    parser.add_argument("--eager-only", action="store_true", help="skip torch.compile, which is slow to start")
    parser.add_argument("--rehearse", action="store_true", help="smoke run: use the smallest size for every case")
    parser.add_argument("--minutes", type=float, help="the timeout in minutes; by default 8.5 for the GPU suites")
    parser.add_argument(
        "--out", type=Path, metavar="PATH", help="the JSON record to write; for gpu-queue, the directory of the records"
    )
    parser.add_argument("--again", action="store_true", help="also rerun the suite's cases that are already recorded")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv` (by default `sys.argv[1:]`), and return its exit status."""
    parser = _make_parser()
    args = parser.parse_args(argv)
    if args.rounds < 1:
        parser.error(f"--rounds must be at least 1; got {args.rounds}")
    if args.jobs is not None and args.jobs < 1:
        parser.error(f"--jobs must be at least 1; got {args.jobs}")
    if args.minutes is not None and args.minutes <= 0:
        parser.error(f"--minutes must be greater than 0; got {args.minutes:g}")
    return execute_command(lambda: _run_benchmark(args))


if __name__ == "__main__":
    raise SystemExit(main())
