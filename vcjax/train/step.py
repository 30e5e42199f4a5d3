"""The training state and the training step, for one device or for data parallelism."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from vcjax import ops
from vcjax.tasks.base import Batch, LossAux, Task, Variables
from vcjax.train.packing import pack_like, unpack_arrays

Metrics = dict[str, jax.Array]


class TrainState(NamedTuple):
    """The complete state that a run needs to resume exactly.

    Attributes:
        batches: The number of microbatches processed so far, as an int32 scalar.
        seed: An int32 scalar. A microbatch's PRNG keys are derived from `seed` and `batches`.
        variables: The model's variable collections.
        optimizer: The optimizer state.
        average: The exponential moving average (EMA) of `variables`, or None if it is disabled.
    """

    batches: Any
    seed: Any
    variables: Variables
    optimizer: optax.OptState
    average: Variables | None = None

    @property
    def eval_variables(self) -> Variables:
        """The variables for evaluation and inference: the EMA if it is enabled, and otherwise `variables`."""
        return self.average or self.variables


def create_train_state(
    variables: Variables, optimizer: optax.GradientTransformation, seed: int, ema: float = 0
) -> TrainState:
    """Create the state before the first step.

    Args:
        variables: The initial variable collections.
        optimizer: The optimizer whose state is initialized.
        seed: The seed for augmentation and dropout.
        ema: The EMA decay. If it is nonzero, the average starts as a copy of `variables`.

    Returns:
        The unpacked state.
    """
    average = jax.tree.map(jnp.copy, variables) if ema else None
    optimizer_state = jax.jit(optimizer.init)(variables["params"])
    return TrainState(jnp.int32(0), jnp.int32(seed), variables, optimizer_state, average)


def make_train_step(
    task: Task,
    optimizer: optax.GradientTransformation,
    frozen: Collection[str] = (),
    ema: float = 0,
    accumulate: int = 1,
) -> Callable[[TrainState, Batch], tuple[TrainState, Metrics]]:
    """Create the function that trains on one microbatch.

    Args:
        task: Provides the augmentation and the loss.
        optimizer: The optimizer, which implements any gradient accumulation.
        frozen: The top-level parameter keys for which no gradient is computed.
        ema: The EMA decay per optimizer update, or 0 to disable the average.
        accumulate: The number of microbatches per optimizer update.

    Returns:
        A function from a state, packed or not, and a microbatch to the next state and the scalar metrics. Gradients and
        metrics are averaged over the devices.
    """

    def compute_loss(params: Variables, variables: Variables, batch: Batch, key: jax.Array) -> tuple[Any, LossAux]:
        params = params | {name: jax.lax.stop_gradient(params[name]) for name in frozen}
        return task.compute_loss(unpack_arrays(variables | {"params": params}), batch, key)

    def update_average(average: Any, variables: Variables, microbatch_count: jax.Array) -> Variables:
        step = microbatch_count // accumulate
        decay = jnp.minimum(ema, step / (step + 9))  # the warmup reduces the bias toward the initial weights
        weight = jnp.where(microbatch_count % accumulate == 0, 1 - decay, 0)
        return jax.tree.map(lambda old, new: (old + weight * (new - old)).astype(old.dtype), average, variables)

    def train_step(state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        params = state.variables["params"]
        augment_key, loss_key = jax.random.split(jax.random.fold_in(jax.random.key(state.seed), state.batches))
        batch = task.augment(batch, augment_key)
        (loss, aux), grads = jax.value_and_grad(compute_loss, has_aux=True)(params, state.variables, batch, loss_key)
        grads, metrics = ops.all_reduce_mean((grads, {"loss": loss, **aux.metrics}))

        updates, optimizer_state = optimizer.update(grads, state.optimizer, params)
        collections = {name: pack_like(state.variables[name], values) for name, values in aux.updates.items()}
        variables = state.variables | collections | {"params": optax.apply_updates(params, updates)}
        microbatch_count = state.batches + 1
        average = update_average(state.average, variables, microbatch_count) if ema else state.average
        return TrainState(microbatch_count, state.seed, variables, optimizer_state, average), metrics

    return train_step
