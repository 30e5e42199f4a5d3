"""Training and evaluation on image files in vcjax and PyTorch, with the same split, initial weights and batch order."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

from experiments.bench import jax_steps, machine
from experiments.bench.timing import BenchmarkFn
from experiments.bench.torch_loader import TorchLoader
from experiments.bench.torch_steps import TorchRunner
from experiments.torch_reference import weights
from vcjax.api.run import build_run_model
from vcjax.api.training_plan import TrainingPlanner, prepare_dataset
from vcjax.config.optimizer import OptimizerConfig
from vcjax.config.schema import Config
from vcjax.console import ProgressBar, show_progress
from vcjax.data.dataset import DecodedDataset
from vcjax.data.device_dataset import upload_splits
from vcjax.data.records import Dataset, Record
from vcjax.data.samplers import compute_steps_per_epoch
from vcjax.data.splits import get_reported_split
from vcjax.metrics.classification import TOP_K
from vcjax.ops.devices import Devices
from vcjax.runs.directory import RunDirectory
from vcjax.tasks.base import Scores, StepContext
from vcjax.tasks.registry import create_task
from vcjax.train.loop import Trainer
from vcjax.train.optimizer import make_schedule
from vcjax.train.signals import StopRequest
from vcjax.train.step import TrainState


class TrainingJob:
    """Everything that `vcjax.fit` prepares before it trains, for use by both trainers.

    Args:
        dataset: The dataset to split.
        config: The training config.
        scratch_directory: The parent of a run directory that is only needed for planning.

    Attributes:
        config: The training config.
        plan: The run's description and split.
        splits: The decoded images, by split name.
        classes: The names of the model's outputs.
        model: The Linen module.
        task: The task.
        variables: The initial variables.
        eval_split: The name of the split on which results are reported.
        train_dataset: The training split.
        eval_dataset: The split `eval_split`.
    """

    def __init__(self, dataset: Dataset, config: Config, scratch_directory: Path) -> None:
        planner = TrainingPlanner(prepare_dataset(dataset, config), RunDirectory(scratch_directory / "run"), config)
        self.config = config
        self.plan = planner.create_plan()
        self.splits = planner.load_splits(self.plan)
        self.classes = self.plan.info.classes
        self.model = build_run_model(self.plan.info)
        self.task = create_task(config, self.classes, self.model)
        self.variables = planner.take_initial_variables(self.plan)
        self.eval_split = str(get_reported_split(set(self.splits)))
        self.train_dataset = self.splits["train"]
        self.eval_dataset = self.splits[self.eval_split]

    def sample_batch_indices(self, seed: int | Sequence[int]) -> np.ndarray:
        """Return one epoch's indices into `train_dataset` for `seed`, with shape `[steps_per_epoch, batch_size]`."""
        rng = np.random.default_rng(seed)
        return self.task.sample_batch_indices(self.train_dataset.records, self.config.batch_size, rng)


class _DataWaitCallback:
    """Replaces `CheckpointCallback`. It collects `data_wait` and, like the PyTorch trainer, saves no checkpoint."""

    is_validated = True

    def __init__(self) -> None:
        self.data_waits: list[float] = []

    def log(self, entry: dict[str, Any]) -> None:
        if entry["kind"] == "speed":
            self.data_waits.append(entry["data_wait"])

    def should_save(self, *_: object) -> bool:
        return False

    def wait(self) -> None:
        """Return immediately, because no checkpoint write is ever pending."""


class JaxTrainer:
    """Trains and evaluates a `TrainingJob` with vcjax's training loop.

    Args:
        job: The job to train.
        devices: The devices to train on.
    """

    def __init__(self, job: TrainingJob, devices: Devices) -> None:
        self._job = job
        self._devices = devices
        splits = {"train": job.train_dataset, "test": job.eval_dataset}
        self._trainer = Trainer(job.task, job.config, devices, splits, ())
        uploaded_splits = upload_splits({"train": job.train_dataset}, devices, job.config.runtime.device_data_gb)
        self._default_dataset = uploaded_splits["train"]
        self._initial_variables = jax.device_get(job.variables)
        self._state = devices.replicate(self._create_state())

    def train(self, dataset: DecodedDataset | None = None) -> list[float]:
        """Train for `config.epochs` epochs, starting from the state that the previous call ended with.

        Args:
            dataset: The training split. By default, it is read from the cache or the device, as in `vcjax.fit`.

        Returns:
            For each epoch, the fraction of its time that was spent waiting for data.
        """
        callback: Any = _DataWaitCallback()
        self._trainer.splits["train"] = dataset or self._default_dataset
        self._state = self._trainer.train(self._state, 0, callback, StopRequest())
        return callback.data_waits

    def create_bare_steps(self) -> BenchmarkFn:
        """Return a benchmark of training steps on one on-device batch, which reuses the program that `train` runs."""
        job, program = self._job, self._trainer.program
        microbatch = job.task.collate(job.train_dataset, job.sample_batch_indices(seed=0)[0], StepContext(0, (0,)))
        ((batch, _),) = program.group_microbatches([microbatch])
        return jax_steps.TrainingSteps(
            self._trainer.run_program, program.steps_per_dispatch, self._create_state(), batch, self._devices
        )

    def evaluate(self) -> Scores:
        """Return the task's metrics for the current weights on `job.eval_dataset`."""
        dataset = self._job.eval_dataset
        outputs, _ = self._trainer.inference.compute_outputs(self._state.eval_variables, dataset, "Evaluating")
        return self._job.task.compute_metrics(outputs, dataset)

    def _create_state(self) -> TrainState:
        return jax_steps.create_state(self._trainer.program, self._job.config, self._initial_variables)


def create_torch_optimizer(module: torch.nn.Module, config: OptimizerConfig) -> torch.optim.Optimizer:
    """Create the fused PyTorch optimizer that is equivalent to `config`.

    Args:
        module: The module whose parameters to optimize.
        config: Selects the update rule, its hyperparameters, and the parameters with weight decay.

    Returns:
        The optimizer. The caller sets its learning rate before each step.
    """
    decayed: list[torch.Tensor] = []
    undecayed: list[torch.Tensor] = []
    for name, parameter in module.named_parameters():
        is_kernel = parameter.ndim >= 2 and "weight" in name
        (decayed if is_kernel or config.decay == "all" else undecayed).append(parameter)
    groups = [{"params": decayed, "weight_decay": config.weight_decay}, {"params": undecayed, "weight_decay": 0}]
    if config.name == "sgd":
        return torch.optim.SGD(groups, momentum=config.momentum, fused=True)
    optimizer_class = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[config.name]
    return optimizer_class(groups, betas=config.betas, fused=True)


def _get_training_records(job: TrainingJob) -> Sequence[Record]:
    """Return the training records, with each `label` an index into `job.classes`."""
    records = job.train_dataset.records
    if not job.task.uses_identities:
        return records
    label_by_identity = {identity: label for label, identity in enumerate(job.classes)}
    return [dataclasses.replace(record, label=label_by_identity[str(record.identity)]) for record in records]


class TorchTrainer:
    """Trains and evaluates a job's PyTorch reference, with the recipe's optimizer, schedule and augmentation.

    Args:
        job: The job to train.
        compiled: Whether to use `torch.compile`.
        from_cache: Whether to read vcjax's resized, and possibly denoised, images instead of decoding the files.
    """

    def __init__(self, job: TrainingJob, compiled: bool, from_cache: bool = False) -> None:
        config = job.config
        self._job = job
        self._compiled = compiled
        torch.manual_seed(config.seed)
        setup = machine.create_torch_setup(config, job.model)
        module = weights.load_flax_variables(setup.create_network(), job.model, job.variables)
        self._train_runner = TorchRunner(setup, module, compiled)
        self._eval_runner: TorchRunner | None = None
        self._loaders = {
            name: TorchLoader(
                _get_training_records(job) if name == "train" else dataset.records,
                job.model.preprocessing,
                config.augment if name == "train" else None,
                setup.device,
                dataset.read_images if from_cache else None,
            )
            for name, dataset in job.splits.items()
        }
        self._optimizer = create_torch_optimizer(self._train_runner.module, config.optimizer)

        steps_per_epoch = compute_steps_per_epoch(len(job.train_dataset), config.batch_size)
        schedule = make_schedule(config.optimizer, config.epochs, steps_per_epoch)
        learning_rates = schedule(np.arange(config.epochs * steps_per_epoch))
        self._learning_rates_by_epoch = np.reshape(learning_rates, (-1, steps_per_epoch)).tolist()

    def train(self) -> None:
        """Train for `config.epochs` epochs, and wait for the device."""
        image_count = np.size(self._learning_rates_by_epoch) * self._job.config.batch_size
        with show_progress("Training in PyTorch", image_count) as progress_bar:
            train_and_synchronize = self._train_runner.make_benchmark_fn(lambda: self._run_epochs(progress_bar))
            train_and_synchronize(1)

    def create_bare_steps(self) -> BenchmarkFn:
        """Return a benchmark of training steps on one on-device batch, which reuses the module that `train` runs."""
        indices = self._job.sample_batch_indices(seed=0)[0]
        ((images, targets),) = self._loaders["train"].iterate_batches([indices.tolist()])
        return self._train_runner.make_benchmark_fn(lambda: self._run_step(images, targets))

    def evaluate(self, split: str | None = None) -> Scores:
        """Evaluate the weights as they were at the first call of this method, because `torch.compile` freezes them.

        Args:
            split: The name of the split; by default `job.eval_split`.

        Returns:
            The task's metrics.
        """
        job = self._job
        split = split or job.eval_split
        if self._eval_runner is None:
            trained = self._train_runner
            self._eval_runner = TorchRunner(trained.setup, trained.module, self._compiled, training=False)

        image_outputs: list[dict[str, Any]] = []
        for images, targets in self._loaders[split].iterate_sequential_batches(job.config.batch_size):
            image_outputs += map(self._convert_output, self._eval_runner.infer(images), targets)
        outputs: Any = {name: [output[name].cpu().numpy() for output in image_outputs] for name in image_outputs[0]}
        if not job.task.uses_boxes:  # the number of detections varies between images
            outputs = {name: np.stack(arrays) for name, arrays in outputs.items()}
        return job.task.compute_metrics(outputs, job.splits[split])

    def _run_step(self, images: Any, targets: Any) -> None:
        self._train_runner.train_step(self._optimizer, images, targets, self._job.config.optimizer.clip_norm)

    def _run_epochs(self, progress_bar: ProgressBar) -> None:
        config = self._job.config
        for epoch, learning_rates in enumerate(self._learning_rates_by_epoch):
            batch_indices = self._job.sample_batch_indices(seed=[config.seed, epoch])
            batches = self._loaders["train"].iterate_batches(batch_indices.tolist())
            for learning_rate, (images, targets) in zip(learning_rates, batches, strict=True):
                for group in self._optimizer.param_groups:
                    group["lr"] = learning_rate
                self._run_step(images, targets)
                progress_bar.advance(config.batch_size)

    def _convert_output(self, output: Any, target: Any) -> dict[str, Any]:
        """Convert one image's PyTorch output to the structure that `Task.infer` returns."""
        task = self._job.task
        if task.uses_boxes:
            scores = output["scores"].float()
            boxes = output["boxes"] * target["scale"]
            return {"boxes": boxes, "labels": output["labels"] - 1, "scores": scores, "valid": scores > 0}
        if task.uses_identities:
            return {"embedding": output}
        return {"ranked": output.topk(min(TOP_K, len(output))).indices}
