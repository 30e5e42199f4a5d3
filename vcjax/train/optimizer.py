"""Optax optimizers and learning rate schedules that match PyTorch's updates."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax

from vcjax.config.optimizer import OptimizerConfig
from vcjax.errors import VcjaxError
from vcjax.ops import dispatch

LayerGroups = Sequence[Sequence[str]]
"""A model's layers from input to output. A layer is a sequence of top-level keys of the parameter tree."""


def make_schedule(config: OptimizerConfig, epochs: int, steps_per_epoch: int) -> optax.Schedule:
    """Create a learning rate schedule.

    The warmup and the milestones are fractions of the total step count, so a shorter run has the same curve.

    Args:
        config: The optimizer settings.
        epochs: The length of the run.
        steps_per_epoch: The number of optimizer updates in an epoch.

    Returns:
        A function from the update count to the learning rate.
    """
    total_steps, peak = epochs * steps_per_epoch, config.learning_rate
    warmup_steps = min(round(config.warmup * total_steps), total_steps - 1)
    if config.schedule == "one_cycle":
        return _make_one_cycle_schedule(config, total_steps, warmup_steps)

    if config.schedule == "step":
        milestones = [round(fraction * total_steps) - warmup_steps for fraction in config.milestones]
        scales = {step: 0.1 ** milestones.count(step) for step in milestones}
        schedules = [optax.piecewise_constant_schedule(peak, scales)]
        start_steps = [warmup_steps]
    else:
        # The cycle count is an integer, because a run that stops within a cycle would end at a high learning rate.
        decay_steps = total_steps - warmup_steps
        cycle_count = min(max(1, round(epochs / (config.cycle_epochs or epochs))), decay_steps)
        boundaries = [warmup_steps + decay_steps * cycle // cycle_count for cycle in range(cycle_count + 1)]
        schedules = [
            optax.cosine_decay_schedule(peak, end - start, config.final_learning_rate / peak)
            for start, end in itertools.pairwise(boundaries)
        ]
        start_steps = boundaries[:-1]

    if warmup_steps == 0:
        return optax.join_schedules(schedules, start_steps[1:])
    initial_value = peak / (warmup_steps + 1) if config.warmup_start is None else peak * config.warmup_start
    return optax.join_schedules([optax.linear_schedule(initial_value, peak, warmup_steps), *schedules], start_steps)


def _make_one_cycle_schedule(config: OptimizerConfig, total_steps: int, warmup_steps: int) -> optax.Schedule:
    """Create the schedule of PyTorch's `OneCycleLR`, without its momentum cycle."""
    peak, peak_step = config.learning_rate, max(warmup_steps - 1, 0)
    initial_fraction = 1 / 25 if config.warmup_start is None else config.warmup_start
    gap_to_peak = optax.cosine_decay_schedule(peak * (1 - initial_fraction), max(peak_step, 1))
    decay = optax.cosine_decay_schedule(peak, max(total_steps - 1 - peak_step, 1), config.final_learning_rate / peak)
    return optax.join_schedules([lambda step: peak - gap_to_peak(step), decay], [peak_step])


def make_optimizer(
    config: OptimizerConfig,
    schedule: optax.Schedule,
    accumulate: int = 1,
    total_steps: int = 0,
    layers: LayerGroups = (),
) -> optax.GradientTransformation:
    """Create an optimizer. The structure of its state is part of the checkpoint format.

    Args:
        config: The optimizer settings.
        schedule: The learning rate by update count.
        accumulate: The gradient accumulation steps. The parameters are updated once in this many calls, with the
            mean of their gradients.
        total_steps: The number of updates in the run. The top-level module `encoder` is frozen for the first
            `config.heads_first` fraction of them.
        layers: The model's layers. A layer's learning rate is `config.layer_decay` times that of the next layer, and
            the first `config.frozen` layers are not updated.

    Returns:
        The gradient transformation.

    Raises:
        VcjaxError: If `config.frozen` includes every layer.
    """
    transforms = [_clip_by_global_norm(config.clip_norm)] if config.clip_norm else []
    if encoder_start_step := round(config.heads_first * total_steps):
        transforms.append(_delay_encoder_updates(config, schedule, encoder_start_step))
    else:
        transforms += _make_update_transforms(config, schedule)
    if config.layer_decay < 1:
        transforms.append(_scale_by_layer_decay(config.layer_decay, layers))
    optimizer = optax.chain(*transforms)
    if frozen_names := get_frozen_module_names(config, layers):
        optimizer = optax.partition(
            {True: optax.set_to_zero(), False: optimizer},
            lambda params: {name: name in frozen_names for name in params},
        )
    if accumulate == 1:
        return optimizer
    # A scan over microbatches inside the step is no alternative: on a CPU, convolutions in a loop are 9x slower.
    return optax.MultiSteps(optimizer, accumulate).gradient_transformation()


def get_frozen_module_names(config: OptimizerConfig, layers: LayerGroups) -> frozenset[str]:
    """Return the top-level parameter keys of the frozen layers.

    Args:
        config: The optimizer settings.
        layers: The model's layers.

    Returns:
        The keys in the first `config.frozen` layers.

    Raises:
        VcjaxError: If `config.frozen` includes every layer.
    """
    if config.frozen and config.frozen >= len(layers):
        raise VcjaxError(
            f"optimizer.frozen must be less than the model's layer count, {len(layers)}; got {config.frozen}."
        )
    return frozenset(name for names in layers[: config.frozen] for name in names)


def get_parameter_group(config: OptimizerConfig, layers: LayerGroups, path: tuple[str, ...]) -> Hashable:
    """Identify the hyperparameters with which `make_optimizer` updates a parameter.

    Args:
        config: The optimizer settings.
        layers: The model's layers.
        path: The parameter's keys in the parameter tree.

    Returns:
        A key that is equal only for parameters with the same weight decay, learning rate and start step.
    """
    layer_index = next((index for index, names in enumerate(layers) if path[0] in names), len(layers))
    return (
        config.decay == "kernels" and path[-1] == "kernel",
        layer_index if config.layer_decay < 1 else layer_index < config.frozen,
        path[0] == "encoder",
    )


def _make_update_transforms(config: OptimizerConfig, schedule: optax.Schedule) -> list[optax.GradientTransformation]:
    """Return the transformations of AdamW, Adam or SGD, with weight decay."""

    def make_kernel_mask(params: Any) -> Any:
        return jax.tree.map_with_path(lambda path, _: jax.tree_util.DictKey("kernel") in path, params)

    mask = make_kernel_mask if config.decay == "kernels" else None
    if config.name == "adamw":
        return [optax.adamw(schedule, *config.betas, weight_decay=config.weight_decay, mask=mask)]
    update = optax.adam(schedule, *config.betas) if config.name == "adam" else optax.sgd(schedule, config.momentum)
    # PyTorch's Adam and SGD add the weight decay to the gradient.
    return [optax.add_decayed_weights(config.weight_decay, mask), update]


def _delay_encoder_updates(
    config: OptimizerConfig, schedule: optax.Schedule, start_step: int
) -> optax.GradientTransformation:
    """Update the module `encoder` from `start_step` on, and all other modules from step 0."""
    encoder_optimizer = optax.chain(*_make_update_transforms(config, lambda step: schedule(step + start_step)))
    optimizers = {
        "encoder": optax.conditionally_mask(encoder_optimizer, lambda step, **_: step >= start_step),
        "heads": optax.chain(*_make_update_transforms(config, schedule)),
    }
    return optax.partition(
        optimizers, lambda params: {name: "encoder" if name == "encoder" else "heads" for name in params}
    )


def _scale_by_layer_decay(decay: float, layers: LayerGroups) -> optax.GradientTransformation:
    """Multiply a layer's updates by `decay` to the power of its distance from the last layer."""
    scales = {name: decay**distance for distance, names in enumerate(reversed(layers)) for name in names}
    return optax.stateless(lambda updates, _: {name: optax.tree.scale(scales[name], updates[name]) for name in updates})


def _clip_by_global_norm(max_norm: float) -> optax.GradientTransformation:
    """`optax.clip_by_global_norm` with the same state. On a GPU, it launches one kernel per large array, not two."""
    if not dispatch.gpu_optimization_enabled("packed_state"):
        return optax.clip_by_global_norm(max_norm)

    def clip_gradients(gradients: Any, _: Any) -> Any:
        row_sums = [jnp.square(jnp.atleast_1d(leaf)).sum(-1).ravel() for leaf in jax.tree.leaves(gradients)]
        # Without the barrier, XLA launches a separate kernel to add up the row sums of each array.
        norm = jnp.sqrt(jax.lax.optimization_barrier(jnp.concatenate(row_sums)).sum())
        return optax.tree.scale(max_norm / jnp.maximum(norm, max_norm), gradients)

    return optax.stateless(clip_gradients)
