"""Per-kernel timing of a step, from JAX's profiler."""

import collections
import re
from pathlib import Path
from typing import Any

import jax

from experiments.bench.timing import BenchmarkFn

# Patterns for the name of the HLO instruction that launched a kernel. The first match determines the category.
_CATEGORY_PATTERNS = {
    "convolution": "cudnn-conv|convolution",
    "matmul": "cublas|gemm|dot",
    "library": "custom-call",
    "reduction": "reduce",
    "scatter and sort": "scatter|sort|topk",
    "data movement": "copy|transpose|concatenate|pad|slice|gather",
    "elementwise": "",
}
_TOP_KERNEL_COUNT = 8


def trace_kernels(run_steps: BenchmarkFn, step_count: int, directory: Path) -> list[tuple[str, str, float]]:
    """Run steps under the profiler.

    Args:
        run_steps: The benchmark function.
        step_count: The number of steps to run.
        directory: The directory for the trace files.

    Returns:
        The HLO instruction, the name and the duration in milliseconds of each kernel launch.
    """
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(directory, profiler_options=options):
        run_steps(step_count)
    latest_trace = max(directory.rglob("*.xplane.pb"))
    planes = list(jax.profiler.ProfileData.from_file(str(latest_trace)).planes)
    gpu_planes = [plane for plane in planes if plane.name.startswith("/device:GPU")]
    kernels = []
    for event in (event for plane in gpu_planes or planes for line in plane.lines for event in line.events):
        instruction = str(dict(event.stats).get("hlo_op", ""))
        is_host_loop = not gpu_planes and "while" in instruction  # its duration includes the kernels of its body
        if instruction and not is_host_loop:
            kernels.append((instruction, event.name, event.duration_ns / 1e6))
    return kernels


def profile_kernels(run_steps: BenchmarkFn, step_count: int, directory: Path) -> dict[str, Any]:
    """Summarize the kernels of one step.

    Args:
        run_steps: The benchmark function.
        step_count: The number of steps to average over.
        directory: The directory for the trace files.

    Returns:
        The kernel count, and the kernel time in milliseconds: in total, by category, and for the slowest kernels.
    """
    kernels = trace_kernels(run_steps, step_count, directory)
    by_category: dict[str, float] = collections.defaultdict(float)
    by_name: dict[str, float] = collections.defaultdict(float)
    for instruction, name, milliseconds in kernels:
        category = next(category for category, pattern in _CATEGORY_PATTERNS.items() if re.search(pattern, instruction))
        by_category[category] += milliseconds / step_count
        base_name = re.sub(r"([_.]\d+)+$", "", name)[:80]  # without XLA's numeric suffixes
        by_name[base_name] += milliseconds / step_count

    def sort_by_time(times: dict[str, float], count: int | None = None) -> dict[str, float]:
        return {name: round(times[name], 3) for name in sorted(times, key=times.__getitem__, reverse=True)[:count]}

    return {
        "kernel_count": round(len(kernels) / step_count),
        "milliseconds": round(sum(by_category.values()), 3),
        "by_category": sort_by_time(by_category),
        "slowest_kernels": sort_by_time(by_name, _TOP_KERNEL_COUNT),
    }
