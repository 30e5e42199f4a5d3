"""Interleaved timing of several implementations, which keeps their ratios meaningful on a noisy machine."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from experiments.bench.isolation import acquire_exclusive_access

BenchmarkFn = Callable[[int], object]
"""Runs a workload the given number of times, and blocks until the last run has finished."""
TORCH_BASELINES = ("eager", "compiled")


@dataclasses.dataclass(frozen=True)
class BenchmarkOptions:
    """The options of one benchmark case.

    Attributes:
        rounds: The number of timed rounds.
        compiled: Whether to include `torch.compile`.
        data: The value of `--data`.
        scratch_directory: An empty temporary directory for this case.
        is_concurrent: Whether other cases may run until this one calls `acquire_exclusive_access`.
        smoke_run: Whether to minimize the work, only to check that the case runs.
    """

    rounds: int
    compiled: bool
    data: Path | None
    scratch_directory: Path
    is_concurrent: bool = False
    smoke_run: bool = False


def make_benchmark_fn(run_once: Callable[[], object]) -> BenchmarkFn:
    """Return a `BenchmarkFn` that repeats the blocking function `run_once`."""
    return lambda count: [run_once() for _ in range(count)]


def measure_seconds(benchmark_fn: BenchmarkFn, count: int = 1) -> float:
    """Return the mean wall time of `count` runs of `benchmark_fn`."""
    start_time = time.perf_counter()
    benchmark_fn(count)
    return (time.perf_counter() - start_time) / count


def warm_up(*benchmark_fns: BenchmarkFn) -> None:
    """Run each function once to compile it, and then acquire exclusive access to the machine."""
    for benchmark_fn in benchmark_fns:
        benchmark_fn(1)
    acquire_exclusive_access()


def time_interleaved(
    implementations: Mapping[str, BenchmarkFn],
    rounds: int,
    warmup_rounds: int = 0,
    round_seconds: float = 1.5,
    count: int = 1,
) -> dict[str, Any]:
    """Time several implementations in round-robin order.

    Args:
        implementations: The functions to time, by name. Must include `vcjax` and `eager`.
        rounds: The number of timed rounds.
        warmup_rounds: The number of untimed rounds before them.
        round_seconds: With warm-up rounds, `count` is chosen so that `eager` takes about this long in each round.
        count: Without warm-up rounds, the number of runs of each implementation in a round.

    Returns:
        The median time of each implementation (`milliseconds`), and the median (`ratio`) and range (`ratio_range`) of
        vcjax's per-round speedup over the faster of the `TORCH_BASELINES`.
    """
    # Warm-up is interleaved too, because the common heap grows when the implementations first alternate.
    for _ in range(warmup_rounds):
        seconds = {name: measure_seconds(benchmark_fn) for name, benchmark_fn in implementations.items()}
        count = max(1, round(round_seconds / seconds["eager"]))

    samples = [
        {name: 1e3 * measure_seconds(benchmark_fn, count) for name, benchmark_fn in implementations.items()}
        for _ in range(rounds)
    ]
    medians = {name: round(statistics.median(sample[name] for sample in samples), 2) for name in implementations}
    baseline = min(implementations.keys() & TORCH_BASELINES, key=medians.__getitem__)
    speedups = [round(sample[baseline] / sample["vcjax"], 3) for sample in samples]
    return {
        "milliseconds": medians,
        "ratio": statistics.median(speedups),
        "ratio_range": [min(speedups), max(speedups)],
    }
