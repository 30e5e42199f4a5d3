"""Benchmark of a complete training epoch from JPEG files, against PyTorch with a `DataLoader`."""

import statistics
import time
from typing import Any

from experiments.bench import inputs, jax_steps, machine
from experiments.bench.cases import Case
from experiments.bench.kernel_profile import profile_kernels
from experiments.bench.timing import BenchmarkOptions, make_benchmark_fn, time_interleaved, warm_up
from experiments.bench.trainers import JaxTrainer, TorchTrainer, TrainingJob
from vcjax.data.dataset import DecodedDataset
from vcjax.data.sources.registry import open_dataset
from vcjax.tasks.registry import get_task_class

_MAX_ROUNDS = 3
_MAX_TIMED_STEP_COUNT = 20
_PROFILED_STEP_COUNT = 4


def measure_case(case: Case, options: BenchmarkOptions) -> dict[str, Any]:
    """Time an epoch in PyTorch and in vcjax, both from vcjax's image cache and streamed from the files.

    Args:
        case: Its `count` is the number of synthetic training images. An `epochs` case also times evaluation, and
            uses `options.data` if that is set. A `training` case times and profiles steps without data loading instead.
        options: The benchmark options.

    Returns:
        The epoch timings and the fraction of them spent waiting for data, with either `evaluation`, or `step` and
        `profile`.
    """
    devices = machine.initialize_devices()
    job = _create_job(case, options)
    times_evaluation = case.kind == "epochs"
    rounds = min(options.rounds, _MAX_ROUNDS)
    torch_trainers = {"eager": TorchTrainer(job, compiled=False)}
    if options.compiled:
        torch_trainers["compiled"] = TorchTrainer(job, compiled=True)
    jax_trainer = JaxTrainer(job, devices)

    data_waits: dict[str, list[float]] = {"vcjax": [], "streamed": []}
    epoch_fns = {name: make_benchmark_fn(trainer.train) for name, trainer in torch_trainers.items()}
    epoch_fns["vcjax"] = make_benchmark_fn(lambda: data_waits["vcjax"].extend(jax_trainer.train()))
    trainers: dict[str, JaxTrainer | TorchTrainer] = {**torch_trainers, "vcjax": jax_trainer}
    secondary_fns = {
        name: make_benchmark_fn(trainer.evaluate) if times_evaluation else trainer.create_bare_steps()
        for name, trainer in trainers.items()
    }
    warm_up(*epoch_fns.values(), *secondary_fns.values())

    start_time = time.perf_counter()
    streamed_dataset = DecodedDataset.load(job.train_dataset.records, job.model.preprocessing, cache_gb=0)
    first_pass_seconds = time.perf_counter() - start_time
    epoch_fns["streamed"] = make_benchmark_fn(
        lambda: data_waits["streamed"].extend(jax_trainer.train(streamed_dataset))
    )

    result = {"images": len(job.train_dataset), "first_pass_seconds": round(first_pass_seconds, 2)}
    result |= time_interleaved(epoch_fns, rounds)
    median_waits = {name: round(statistics.median(fractions[-rounds:]), 4) for name, fractions in data_waits.items()}
    if times_evaluation:
        evaluation = {"images": len(job.eval_dataset), **time_interleaved(secondary_fns, rounds)}
        return {**result, "data_wait": median_waits, "evaluation": evaluation}

    step_count = min(len(job.train_dataset) // case.batch_size, _MAX_TIMED_STEP_COUNT)
    step_timings = time_interleaved(secondary_fns, rounds, count=step_count)
    profile = profile_kernels(secondary_fns["vcjax"], _PROFILED_STEP_COUNT, options.scratch_directory)
    return {**result, "data_wait": median_waits, "step": step_timings, "profile": profile}


def _create_job(case: Case, options: BenchmarkOptions) -> TrainingJob:
    config = jax_steps.build_case_config(case).override({"epochs": 1})
    if case.kind == "epochs" and options.data:
        data_path = options.data
    else:
        test_count = case.count if case.kind == "epochs" else min(case.count, 2 * inputs.NUM_CLASSES)
        task_class = get_task_class(config.task)
        data_path = inputs.write_synthetic_dataset(
            options.scratch_directory / "data", task_class, case.count, test_count
        )
    return TrainingJob(open_dataset(data_path), config, options.scratch_directory)
