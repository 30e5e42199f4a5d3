"""The training loop, for every task."""

import collections
import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from vcjax.config.schema import Config
from vcjax.console import ProgressBar, get_logger, show_progress
from vcjax.data.dataset import DecodedDataset
from vcjax.data.device_dataset import gather_images
from vcjax.data.loader import prefetch
from vcjax.data.samplers import compute_steps_per_epoch
from vcjax.data.splits import get_reported_split
from vcjax.errors import VcjaxError
from vcjax.inference.batched import BatchedInference, get_eval_batch_size
from vcjax.ops.devices import Devices
from vcjax.tasks.base import Batch, StepContext, Task
from vcjax.train.callbacks import CheckpointCallback
from vcjax.train.eta import EtaEstimator
from vcjax.train.optimizer import LayerGroups
from vcjax.train.packing import unpack_arrays
from vcjax.train.program import TrainingProgram
from vcjax.train.signals import StopRequest, TrainingInterrupted
from vcjax.train.step import Metrics, TrainState

logger = get_logger(__name__)

# The host reads a step's metrics this many steps later, so the device always has work queued. The lag is constant, so
# all processes detect a non-finite loss at the same step.
_STEPS_IN_FLIGHT = 4
# In a multi-process run, checking for a stop request is a collective that drains the queue, so it is done periodically.
_STOP_CHECK_INTERVAL_STEPS = 10

_DispatchInputs = list[tuple[Batch, Any]]
"""The `batch` and `count` arguments of each call of `TrainingProgram.run` for a range of steps."""


@dataclasses.dataclass
class _EpochTimer:
    """Measures an epoch's duration, and the time that the host spends waiting for the data loader."""

    start_time: float = dataclasses.field(default_factory=time.perf_counter)
    data_wait_seconds: float = 0.0

    def measure_data_wait(self, loader: Iterator[_DispatchInputs]) -> Iterator[_DispatchInputs]:
        wait_start_time = time.perf_counter()
        for inputs in loader:
            self.data_wait_seconds += time.perf_counter() - wait_start_time
            yield inputs
            wait_start_time = time.perf_counter()


def validate_batch_size(config: Config, devices: Devices) -> None:
    """Check that every microbatch can be split evenly among the devices.

    Args:
        config: The run's config.
        devices: The devices to train on.

    Raises:
        VcjaxError: If `config.batch_size` is not a multiple of the device count times `config.accumulate`.
    """
    if config.batch_size % (devices.count * config.accumulate):
        raise VcjaxError(
            f"batch_size ({config.batch_size}) must be a multiple of the number of devices "
            f"({devices.count}) times accumulate ({config.accumulate})."
        )


class Trainer:
    """Trains a task, and validates it after each epoch.

    A step is one optimizer update. It uses `config.batch_size` examples in `config.accumulate` microbatches.

    Args:
        task: The task to train.
        config: The run's config.
        devices: The devices to train on.
        splits: The decoded splits by name. `train` and one of `val` and `test` are required.
        layers: The model's layers, for freezing and layer-wise learning rate decay.

    Attributes:
        splits: The decoded splits, which may be replaced by the result of `device_dataset.upload_splits`.
        total_steps: The number of steps in all epochs.
        program: The optimizer and the training step.
        run_program: `program.run`, compiled for `devices`. It donates its state argument.
        inference: Runs `task.infer` with packed or unpacked variables.

    Raises:
        VcjaxError: If the batch size does not suit the devices or the task's sampler.
    """

    def __init__(
        self, task: Task, config: Config, devices: Devices, splits: dict[str, DecodedDataset], layers: LayerGroups
    ) -> None:
        validate_batch_size(config, devices)
        self._task, self._config, self._devices, self.splits = task, config, devices, splits
        self._steps_per_epoch = compute_steps_per_epoch(len(splits["train"]), config.batch_size)
        self.total_steps = config.epochs * self._steps_per_epoch
        self._sample_batch_indices(epoch=0)  # rejects a batch size that the sampler cannot fill, before any write

        self.program = TrainingProgram(task, config, layers, self._steps_per_epoch, devices.count)
        self.run_program = devices.compile(self.program.run, "the training step", donate_first=True)
        self.inference = BatchedInference(
            lambda variables, batch, **options: task.infer(unpack_arrays(variables), batch, **options),
            devices,
            get_eval_batch_size(task, devices),
            task.get_inference_options(),
        )
        # The backward pass costs about two forward passes, and frozen layers skip it.
        self._inference_to_training_cost = 1 / (3 - 2 * config.optimizer.frozen / max(len(layers), 1))

        self._step = 0  # the number of dispatched steps
        self._in_flight: collections.deque[tuple[range, list[Metrics]]] = collections.deque()
        self._unlogged_metrics: list[dict[str, np.ndarray]] = []
        self._progress_status = ""
        self._callback: CheckpointCallback | None = None
        self._stop_request = StopRequest()

    def train(
        self, state: TrainState, step: int, callback: CheckpointCallback | None, stop_request: StopRequest
    ) -> TrainState:
        """Train until the last step, or until early stopping ends the run.

        Args:
            state: The replicated result of `program.prepare_state`. Its buffers are donated.
            step: The number of steps that `state` has completed.
            callback: Writes the checkpoints and the metrics log. It is None in all processes but the main one.
            stop_request: Polled between dispatches.

        Returns:
            The final state, in the layout of `state`.

        Raises:
            TrainingInterrupted: After saving a checkpoint, if any process has received a stop signal.
            VcjaxError: If training diverges, or if a checkpoint cannot be written.
        """
        config = self._config
        self._step, self._callback, self._stop_request = step, callback, stop_request
        is_validated = self._devices.broadcast_from_main(lambda: callback and callback.is_validated)
        if not config.epochs:
            self._save_checkpoint(state, None if is_validated else self._validate(state, "Linear probe"))
        elif step and step % self._steps_per_epoch == 0 and "val" in self.splits and not is_validated:
            # The run was interrupted during this epoch's validation.
            self._end_epoch(state, f"Epoch {step // self._steps_per_epoch}/{config.epochs}")

        eta = EtaEstimator(self._estimate_remaining_steps())
        with show_progress("Training", self.total_steps * config.batch_size, step * config.batch_size) as progress_bar:
            for epoch in range(step // self._steps_per_epoch, config.epochs):
                if self._should_stop_early():
                    metric = self._task.primary_metric
                    logger.info(f"Stopping early: val {metric} has not improved in {config.patience} epochs.")
                    break
                progress_bar.label = f"Epoch {epoch + 1}/{config.epochs}"
                state = self._train_epoch(state, epoch, progress_bar, eta)
                self._end_epoch(state, progress_bar.label)
        self._save_final_checkpoint(state)
        return state

    def _train_epoch(self, state: TrainState, epoch: int, progress_bar: ProgressBar, eta: EtaEstimator) -> TrainState:
        config, train_split = self._config, self.splits["train"]
        load_inputs = functools.partial(self._put_batch_on_devices, self._sample_batch_indices(epoch))
        step_ranges = self._plan_dispatches(end_step=(epoch + 1) * self._steps_per_epoch)
        max_in_flight = max(_STEPS_IN_FLIGHT // self.program.steps_per_dispatch, 1)
        timer = _EpochTimer()
        with prefetch(step_ranges, load_inputs, train_split.get_thread_count(self._devices.count)) as loader:
            for steps, inputs in zip(step_ranges, timer.measure_data_wait(loader), strict=True):
                device_metrics = []
                for batch, count in inputs:
                    state, metrics = self.run_program(state, gather_images(train_split, batch), count)
                    device_metrics.append(metrics)
                self._in_flight.append((steps, device_metrics))
                self._step = steps.stop
                self._collect_metrics(max_in_flight)
                progress_bar.advance(len(steps) * config.batch_size, self._progress_status)
                eta.record_steps(metrics, len(steps))
                if self._step % self._steps_per_epoch == 0:
                    continue  # `_end_epoch` saves the checkpoint and checks for a stop request
                if self._devices.is_single_process or self._step % _STOP_CHECK_INTERVAL_STEPS < len(steps):
                    self._stop_if_requested(state)
                if self._step % config.runtime.checkpoint_steps == 0:
                    self._collect_metrics()
                    self._save_checkpoint(state, score=None)
        self._collect_metrics()

        seconds = time.perf_counter() - timer.start_time
        image_count = config.batch_size * sum(map(len, step_ranges))
        speed = {"images_per_second": image_count / seconds, "data_wait": timer.data_wait_seconds / seconds}
        self._log_metrics("speed", self._step, speed)
        return state

    def _end_epoch(self, state: TrainState, label: str) -> None:
        self._save_checkpoint(state, self._validate(state, label), self._config.runtime.checkpoint_seconds)
        self._stop_if_requested(state)

    def _estimate_remaining_steps(self) -> float:
        """Return the remaining work in training steps, including every validation and the final evaluation."""
        validation_count = self._config.epochs - self._step // self._steps_per_epoch
        reported_split = self.splits[str(get_reported_split(set(self.splits)))]
        image_count = validation_count * len(self.splits.get("val", ())) + len(reported_split)
        return self.total_steps - self._step + image_count * self._inference_to_training_cost / self._config.batch_size

    def _should_stop_early(self) -> bool:
        callback = self._callback
        if self._config.patience is None:
            return False
        best_step = self._devices.broadcast_from_main(lambda: callback and callback.best_step)
        return self._step - best_step >= self._config.patience * self._steps_per_epoch

    def _stop_if_requested(self, state: TrainState) -> None:
        if signal_number := self._devices.all_reduce_max(self._stop_request.signal):
            self._collect_metrics()
            self._save_final_checkpoint(state)
            raise TrainingInterrupted(
                signal_number,
                f"Stopped and saved at step {self._step:,} of {self.total_steps:,}. Run the same command to resume.",
            )

    def _sample_batch_indices(self, epoch: int) -> np.ndarray:
        """Return the example indices of an epoch, `[steps_per_epoch, batch_size]`."""
        rng = np.random.default_rng([self._config.seed, epoch])
        return self._task.sample_batch_indices(self.splits["train"].records, self._config.batch_size, rng)

    def _plan_dispatches(self, end_step: int) -> list[range]:
        """Split the steps up to `end_step` into ranges that are dispatched together and span no checkpoint."""
        interval, max_length = self._config.runtime.checkpoint_steps, self.program.steps_per_dispatch
        checkpoint_steps = range((self._step // interval + 1) * interval, end_step, interval)
        return [
            range(start, min(start + max_length, segment_end))
            for segment_start, segment_end in itertools.pairwise([self._step, *checkpoint_steps, end_step])
            for start in range(segment_start, segment_end, max_length)
        ]

    def _put_batch_on_devices(self, batch_indices: np.ndarray, steps: range) -> _DispatchInputs:
        """Load the microbatches of `steps` and transfer them. `batch_indices` covers their whole epoch."""
        config, devices = self._config, self._devices
        microbatches = [
            self._task.collate(
                self.splits["train"],
                devices.get_local_shard(indices),
                StepContext(step / self.total_steps, (config.seed, step)),
            )
            for step in steps
            for indices in np.split(batch_indices[step % self._steps_per_epoch], config.accumulate)
        ]
        inputs = self.program.group_microbatches(microbatches)
        return [(devices.shard(batch), devices.replicate(np.int32(count))) for batch, count in inputs]

    def _collect_metrics(self, max_in_flight: int = 0) -> None:
        """Fetch and record the metrics of all but the latest `max_in_flight` step ranges."""
        accumulate = self._config.accumulate
        while len(self._in_flight) > max_in_flight:
            steps, device_metrics = self._in_flight.popleft()
            metrics = jax.tree.map(lambda *vectors: np.concatenate(vectors), *self._devices.to_host(device_metrics))
            for index, step in enumerate(range(steps.start + 1, steps.stop + 1)):
                microbatches = slice(index * accumulate, (index + 1) * accumulate)
                step_metrics = {name: vector[microbatches] for name, vector in metrics.items()}
                self._record_step(step, step_metrics, flush=step == self._step)

    def _record_step(self, step: int, metrics: dict[str, np.ndarray], flush: bool) -> None:
        """Check a step's loss. Every `log_steps`, or with `flush`, log the mean metrics since the previous entry."""
        loss = float(metrics["loss"].mean())
        if not math.isfinite(loss):
            raise _make_divergence_error(f"The loss is {loss} at step {step}")
        self._progress_status = f"loss {loss:.3f}"
        self._unlogged_metrics.append(metrics)
        if flush or step % self._config.runtime.log_steps == 0:
            means = {name: float(np.mean([entry[name] for entry in self._unlogged_metrics])) for name in metrics}
            self._log_metrics("train", step, means)
            self._unlogged_metrics.clear()

    def _validate(self, state: TrainState, label: str) -> float | None:
        """Log the validation metrics. Return the primary one if it may select the best checkpoint, or else None."""
        if "val" not in self.splits:
            logger.info(f"{label} done")
            return None

        def check_stop_request() -> None:
            if self._devices.is_single_process:
                self._stop_if_requested(state)

        val_split, metric = self.splits["val"], self._task.primary_metric
        outputs, _ = self.inference.compute_outputs(state.eval_variables, val_split, "Validating", check_stop_request)
        scores = self._task.compute_metrics(outputs, val_split)
        scalar_scores = {name: value for name, value in scores.items() if isinstance(value, float)}
        self._log_metrics("val", self._step, scalar_scores)
        logger.info(f"{label} done: val {metric} {scores[metric]:.2%}")
        # Without a test split, val is the reported split, and selecting a checkpoint on it would bias the result.
        return scores[metric] if "test" in self.splits else None

    def _save_checkpoint(self, state: TrainState, score: float | None, min_interval_seconds: float = 0) -> None:
        """Save `state` if the callback asks for it. On a GPU, saving can take longer than a small dataset's epoch."""
        callback, devices = self._callback, self._devices
        if not devices.broadcast_from_main(
            lambda: callback and callback.should_save(self._step, score, min_interval_seconds)
        ):
            return
        host_state = unpack_arrays(devices.to_host(state))
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(host_state)):
            raise _make_divergence_error(f"The weights are not finite after step {self._step}")
        devices.broadcast_from_main(lambda: callback.save(self._step, host_state, score) if callback else None)

    def _save_final_checkpoint(self, state: TrainState) -> None:
        """Save `state` and wait for the write. A write error is raised in every process."""
        self._save_checkpoint(state, score=None)
        self._devices.broadcast_from_main(lambda: self._callback.wait() if self._callback else None)

    def _log_metrics(self, kind: str, step: int, metrics: dict[str, float]) -> None:
        if self._callback:
            self._callback.log({"kind": kind, "step": step, "epoch": round(step / self._steps_per_epoch, 4), **metrics})


def _make_divergence_error(cause: str) -> VcjaxError:
    return VcjaxError(
        f"{cause}, so training has stopped. The last checkpoint, if there is one, is unchanged. "
        "Try a new run with a lower --config.optimizer.learning_rate, or with --config.optimizer.clip_norm=1."
    )
