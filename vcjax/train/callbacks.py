"""Checkpointing and metric logging for the training loop."""

import contextlib
import math
import time
from typing import Any

import numpy as np

from vcjax.runs.checkpoints import CheckpointStore
from vcjax.runs.directory import RunDirectory
from vcjax.runs.metrics_log import LogEntry, MetricsLog, read_entries
from vcjax.train.step import TrainState


def restore_state(run_directory: RunDirectory, shapes: TrainState) -> TrainState:
    """Restore the training state from a run's last checkpoint.

    Args:
        run_directory: The run to resume.
        shapes: An unpacked state with the structure, shapes and dtypes to restore.

    Returns:
        The state, as NumPy arrays.

    Raises:
        VcjaxError: If the checkpoint is missing or unreadable.
    """
    store = CheckpointStore(run_directory.get_checkpoint_directory("last"))
    eval_variables = store.restore("variables", shapes.variables)
    fields = store.restore("trainer", _get_trainer_fields(shapes))
    if "variables" in fields:
        return TrainState(**fields, average=eval_variables)
    return TrainState(**fields, variables=eval_variables)


def _get_trainer_fields(state: TrainState) -> dict[str, Any]:
    """Return the fields that inference does not need. With an EMA, they include the non-averaged variables."""
    fields = {"batches": state.batches, "seed": state.seed, "optimizer": state.optimizer}
    if state.average:
        fields["variables"] = state.variables
    return fields


class CheckpointCallback:
    """Writes a run's metrics log and its last and best checkpoints.

    Args:
        run_directory: The run to write to.
        step: The step at which training starts or resumes. Log entries of later steps are discarded.

    Attributes:
        best_step: The step of the best checkpoint, or 0 if there is none.
        is_validated: Whether the log already has the validation metrics of `step`.
    """

    def __init__(self, run_directory: RunDirectory, step: int) -> None:
        self._log = MetricsLog(run_directory.metrics_path, run_directory.tensorboard_directory, step)
        self._log_error: OSError | None = None
        entries = read_entries(run_directory.metrics_path)
        self.is_validated = any(entry["kind"] == "val" and entry["step"] == step for entry in entries)

        self._last_store = CheckpointStore(run_directory.get_checkpoint_directory("last"), writable=True)
        self._last_step = self._last_store.latest_step()
        self._last_save_time = -math.inf

        self._best_store = CheckpointStore(run_directory.get_checkpoint_directory("best"), writable=True)
        self.best_step = self._best_store.latest_step() or 0
        self._best_score = -math.inf
        if self.best_step:
            self._best_score = float(self._best_store.restore("trainer", {"score": np.zeros(())})["score"])

    def log(self, entry: LogEntry) -> None:
        """Append `entry` to the metrics log.

        A write error is deferred to `should_save`, whose errors are broadcast to the other processes.
        """
        try:
            self._log.write(entry)
        except OSError as error:
            self._log_error = error

    def should_save(self, step: int, score: float | None, min_interval_seconds: float) -> bool:
        """Decide whether the state at `step` needs a checkpoint.

        Args:
            step: The number of completed steps.
            score: The validation score, or None if this state cannot become the best checkpoint.
            min_interval_seconds: The minimum time since the previous checkpoint.

        Returns:
            True if `score` is a new best, or if `step` is not saved yet and the interval has elapsed.

        Raises:
            OSError: If an earlier call of `log` failed.
        """
        if self._log_error:
            raise self._log_error
        is_due = step != self._last_step and time.monotonic() - self._last_save_time >= min_interval_seconds
        return is_due or self._is_best(step, score)

    def save(self, step: int, state: TrainState, score: float | None) -> None:
        """Save `state` as the last checkpoint, and also as the best one if `score` is the highest so far.

        Args:
            step: The number of completed steps.
            state: An unpacked state of host arrays.
            score: The validation score, or None if this state cannot become the best checkpoint.
        """
        self._log.sync()
        if score is not None and self._is_best(step, score):
            self._best_store.save(step, variables=state.eval_variables, trainer={"score": np.array(score)})
            # The best checkpoint must complete first: a run that resumes from `step` does not validate it again.
            self._best_store.wait()
            self.best_step, self._best_score = step, score
        if step != self._last_step:
            self._last_store.save(step, variables=state.eval_variables, trainer=_get_trainer_fields(state))
            self._last_step, self._last_save_time = step, time.monotonic()

    def wait(self) -> None:
        """Block until the checkpoint that is being written in the background is complete."""
        self._last_store.wait()

    def close(self) -> None:
        """Close the log and both checkpoint stores, even if one of them fails, as on a full disk."""
        with contextlib.closing(self._last_store), contextlib.closing(self._best_store):
            self._log.close()

    def _is_best(self, step: int, score: float | None) -> bool:
        return score is not None and score > self._best_score and step > self.best_step
