"""The function that the host dispatches to train: one microbatch on a CPU, several steps on an accelerator."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from vcjax.config.schema import Config
from vcjax.ops import dispatch
from vcjax.tasks.base import Batch, Task
from vcjax.train.optimizer import (
    LayerGroups,
    get_frozen_module_names,
    get_parameter_group,
    make_optimizer,
    make_schedule,
)
from vcjax.train.packing import pack_state
from vcjax.train.step import Metrics, TrainState, make_train_step

# These limits bound the signal handling latency, and the images of one dispatch to 48 MiB per device.
_MAX_DISPATCH_PIXELS = 1 << 24
_MAX_DISPATCH_STEPS = 32


def get_steps_per_dispatch(config: Config, device_count: int) -> int:
    """Choose how many training steps one call from the host runs.

    Args:
        config: The run's config. `runtime.steps_per_dispatch` overrides the default, except in multi-scale training.
        device_count: The number of devices in all processes.

    Returns:
        The maximum step count of a dispatch.
    """
    if len(set(config.augment.scales)) > 1:  # the input shape varies by step, and a compiled loop has a fixed shape
        return 1
    if config.runtime.steps_per_dispatch:
        return config.runtime.steps_per_dispatch
    if dispatch.targets_cpu():  # on a CPU, convolutions inside a loop are 9x slower
        return 1
    step_pixels = config.batch_size * config.image_size**2 // device_count
    return min(max(_MAX_DISPATCH_PIXELS // step_pixels, 1), _MAX_DISPATCH_STEPS)


class TrainingProgram:
    """The optimizer and the training step of a run, specialized for the current `dispatch` target.

    Args:
        task: Provides the augmentation and the loss.
        config: The run's config.
        layers: The model's layers, for freezing and layer-wise learning rate decay.
        steps_per_epoch: The number of optimizer updates in an epoch.
        device_count: The number of devices in all processes.

    Attributes:
        optimizer: The optimizer to pass to `create_train_state`.
        steps_per_dispatch: The maximum number of steps in one call of `run`.
    """

    def __init__(
        self, task: Task, config: Config, layers: LayerGroups, steps_per_epoch: int, device_count: int
    ) -> None:
        self._config, self._layers = config, layers
        self._schedule = make_schedule(config.optimizer, max(config.epochs, 1), steps_per_epoch)
        total_steps = config.epochs * steps_per_epoch
        frozen_names = get_frozen_module_names(config.optimizer, layers)
        self.optimizer = make_optimizer(config.optimizer, self._schedule, config.accumulate, total_steps, layers)
        self._train_step = make_train_step(task, self.optimizer, frozen_names, config.optimizer.ema, config.accumulate)
        self.steps_per_dispatch = get_steps_per_dispatch(config, device_count)

    def prepare_state(self, state: TrainState) -> TrainState:
        """Convert a state to the fastest layout for `run`.

        Args:
            state: An unpacked state.

        Returns:
            The packed state on a GPU, which `packing.unpack_arrays` converts back, and otherwise `state`.
        """
        if not dispatch.gpu_optimization_enabled("packed_state"):
            return state
        return pack_state(state, functools.partial(get_parameter_group, self._config.optimizer, self._layers))

    def group_microbatches(self, microbatches: Sequence[Batch]) -> list[tuple[Batch, int]]:
        """Convert microbatches to the arguments of `run`.

        Args:
            microbatches: The host microbatches of at most `steps_per_dispatch` steps.

        Returns:
            The `batch` and `count` of each call. If `steps_per_dispatch` exceeds 1, there is one call, whose
            microbatches are stacked along axis 1, because axis 0 is sharded. The last microbatch is repeated to pad the
            stack to the compiled length.
        """
        if self.steps_per_dispatch == 1:
            return [(microbatch, 1) for microbatch in microbatches]
        padding = [microbatches[-1]] * (self.steps_per_dispatch * self._config.accumulate - len(microbatches))
        stacked = jax.tree.map(lambda *arrays: np.stack(arrays, 1), *microbatches, *padding)
        return [(stacked, len(microbatches))]

    def run(self, state: TrainState, batch: Batch, count: Any) -> tuple[TrainState, Metrics]:
        """Train on the first `count` microbatches of `batch`.

        Args:
            state: A state from `prepare_state` or from an earlier call.
            batch: One microbatch or a stack of them, from `group_microbatches`.
            count: The number of valid microbatches, as an integer scalar.

        Returns:
            The new state and the metrics. Each metric is a vector whose first `count` values are valid.
        """
        if self.steps_per_dispatch == 1:
            state, metrics = self._run_microbatch(state, batch)
            return state, jax.tree.map(lambda value: value[None], metrics)

        def get_microbatch(index: Any) -> Batch:
            return jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, index, 1, keepdims=False), batch)

        def run_iteration(index: jax.Array, carry: tuple[TrainState, jax.Array]) -> tuple[TrainState, jax.Array]:
            state, metrics = run_microbatch(carry[0], get_microbatch(index))
            row = jnp.stack([metrics[name].astype(jnp.float32) for name in metric_names])
            return state, lax.dynamic_update_index_in_dim(carry[1], row, index, 0)

        run_microbatch = jax.jit(self._run_microbatch, inline=True)  # `eval_shape` and the loop reuse one trace
        metric_names = list(run_microbatch.eval_shape(state, get_microbatch(0))[1])
        history = jnp.zeros((self.steps_per_dispatch * self._config.accumulate, len(metric_names)), jnp.float32)
        # `count` is traced, so the short dispatch that ends an epoch needs no separate compilation.
        state, history = lax.fori_loop(jnp.zeros_like(count), count, run_iteration, (state, history))
        return state, dict(zip(metric_names, history.T, strict=True))

    def _run_microbatch(self, state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        new_state, metrics = self._train_step(state, batch)
        learning_rate = self._schedule(state.batches // self._config.accumulate)
        return new_state, metrics | {"learning_rate": jnp.asarray(learning_rate)}
