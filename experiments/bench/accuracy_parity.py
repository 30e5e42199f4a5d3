"""Accuracy parity: a model and its PyTorch reference, trained with the same recipe on real images."""

from pathlib import Path
from typing import Any

from experiments.bench import jax_steps, machine
from experiments.bench.cases import Case
from experiments.bench.timing import BenchmarkOptions
from experiments.bench.trainers import JaxTrainer, TorchTrainer, TrainingJob
from vcjax.data.sources.registry import open_dataset
from vcjax.ops import dispatch


def measure_case(case: Case, options: BenchmarkOptions) -> dict[str, Any]:
    """Train and evaluate both implementations from the same initial weights.

    Args:
        case: Its `count` is the number of epochs, and its `data` is a path relative to `options.data`.
        options: The benchmark options.

    Returns:
        The task's primary metric for both implementations, with the dataset, split and precision.
    """
    devices = machine.initialize_devices()
    config = jax_steps.build_case_config(case).override({"epochs": case.count})
    data_path = (options.data or Path()) / case.data
    job = TrainingJob(open_dataset(data_path), config, options.scratch_directory)

    torch_trainer = TorchTrainer(job, compiled=False)
    jax_trainer = JaxTrainer(job, devices)
    jax_trainer.train()
    torch_trainer.train()
    jax_scores = jax_trainer.evaluate()
    torch_scores = torch_trainer.evaluate()

    metric = job.task.primary_metric
    data_directory = data_path.parent if data_path.is_file() else data_path
    return {
        "data": data_directory.resolve().name,
        "pretrained": config.pretrained,
        "precision": dispatch.resolve_compute_dtype(config.precision),
        "split": job.eval_split,
        "scored": jax_scores["count"],
        "metric": metric,
        "scores": {"vcjax": round(jax_scores[metric], 4), "twin": round(torch_scores[metric], 4)},
    }
