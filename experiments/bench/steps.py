"""Benchmark of one training step or forward pass without data loading: time, compile time, memory and MFU."""

import functools
import importlib.util
from typing import Any

import jax

from experiments.bench import jax_steps, machine
from experiments.bench.cases import Case
from experiments.bench.isolation import get_peak_rss_megabytes, run_in_subprocess
from experiments.bench.timing import BenchmarkFn, BenchmarkOptions, measure_seconds, time_interleaved, warm_up
from vcjax.models.cost import cost
from vcjax.ops import dispatch
from vcjax.tasks.registry import get_task_class

_STEPS_TO_PEAK_MEMORY = 3


def measure_case(case: Case, options: BenchmarkOptions) -> dict[str, Any]:
    """Time a training step (a `steps` case) or a forward pass (an `inference` case) against PyTorch.

    Args:
        case: The model, input size and batch size.
        options: The benchmark options. With `is_concurrent`, the time to the first step is not measured.

    Returns:
        The result of `time_interleaved`, with `cold_seconds` and `warm_seconds` to the end of the first step, the peak
        `megabytes` of training, and, except for detectors, the peak GFLOP/s (`ceiling_gflops`) and the MFU
        (`ceiling_share`).
    """
    devices = machine.initialize_devices()
    config = jax_steps.build_case_config(case)
    model = jax_steps.create_model(config)
    is_training = case.kind == "steps"
    is_cpu = dispatch.targets_cpu()
    is_detector = get_task_class(config.task).uses_boxes
    create_steps = jax_steps.create_training_steps if is_training else jax_steps.create_inference_steps

    result: dict[str, Any] = {}
    run_jax_steps: Any = create_steps(config, devices)
    if not options.is_concurrent:
        result["cold_seconds"] = round(measure_seconds(run_jax_steps), 1)
    if is_cpu:
        run_jax_steps(_STEPS_TO_PEAK_MEMORY - 1)
    if is_training:  # measured before PyTorch is imported
        jax_megabytes = get_peak_rss_megabytes() if is_cpu else run_jax_steps.get_device_memory_megabytes()
    if not options.is_concurrent:
        del run_jax_steps
        jax.clear_caches()  # keeps the persistent compilation cache
        run_jax_steps = create_steps(config, devices)
        result["warm_seconds"] = round(measure_seconds(run_jax_steps), 1)

    from experiments.bench import torch_steps

    setup = machine.create_torch_setup(config, model)
    create_torch_steps = functools.partial(torch_steps.create_bare_steps, setup, case.image_size, case.batch_size)
    implementations: dict[str, BenchmarkFn] = {"vcjax": run_jax_steps}
    implementations["eager"] = create_torch_steps(is_training, compiled=False)
    if options.compiled:
        implementations["compiled"] = create_torch_steps(is_training, compiled=True)
    if is_cpu and not is_training and not is_detector and importlib.util.find_spec("jax2onnx"):
        implementations["onnxruntime"] = jax_steps.create_onnxruntime_steps(config)
    # Concurrent cases compete for GPU memory, so on a GPU only `torch.compile` runs before exclusive access.
    warm_up(*(run_steps for name, run_steps in implementations.items() if is_cpu or name == "compiled"))

    if is_training:
        measure_torch_memory = functools.partial(
            torch_steps.measure_eager_peak_megabytes, setup, case.image_size, case.batch_size, _STEPS_TO_PEAK_MEMORY
        )
        torch_megabytes = run_in_subprocess(measure_torch_memory) if is_cpu else measure_torch_memory()
        result["megabytes"] = {"vcjax": jax_megabytes, "eager": torch_megabytes}

    # On a GPU, CUDA graphs need one more warm-up call, and timings vary less.
    warmup_rounds, round_seconds = (1, 1.5) if is_cpu else (2, 0.5)
    result |= time_interleaved(implementations, options.rounds, warmup_rounds, round_seconds)

    if not is_detector:  # a detector's training step does not cost three forward passes
        flops_per_step = (6 if is_training else 2) * cost(model).macs * case.batch_size
        achieved_gflops = flops_per_step / result["milliseconds"]["vcjax"] / 1e6
        result["ceiling_gflops"] = round(machine.measure_peak_flops(setup) / 1e9, 1)
        result["ceiling_share"] = round(achieved_gflops / result["ceiling_gflops"], 3)
    return result
