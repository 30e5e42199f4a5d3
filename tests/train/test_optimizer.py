import jax
import numpy as np
import optax
import pytest

import vcjax
from vcjax.config.optimizer import OptimizerConfig
from vcjax.models.variables import list_layer_groups
from vcjax.train.optimizer import make_optimizer, make_schedule

LAYERS = [["embed"], ["blocks_0"], ["blocks_1"], ["norm", "head"]]
ONE = np.float32(1)


def compute_learning_rates(config, epochs, steps_per_epoch):
    schedule = jax.jit(make_schedule(config, epochs, steps_per_epoch))
    return np.asarray(schedule(np.arange(epochs * steps_per_epoch)))


@pytest.mark.parametrize(("epochs", "expected_cycle_count"), [(100, 5), (45, 2), (20, 1), (3, 1)])
def test_make_schedule_cosine_restarts_complete_every_cycle(epochs, expected_cycle_count):
    learning_rates = compute_learning_rates(vcjax.recipe("indvit").optimizer, epochs, 10)
    assert learning_rates[0] == pytest.approx(1e-4)
    assert learning_rates[-1] < 1e-6
    assert (np.diff(learning_rates) > 0).sum() == expected_cycle_count - 1


def test_make_schedule_warmup_and_milestones_are_fractions_of_total_steps():
    config = OptimizerConfig(learning_rate=1, schedule="step", warmup=0.2, milestones=(0.5, 0.8))
    expected = [1 / 3, 2 / 3, 1, 1, 1, 0.1, 0.1, 0.1, 0.01, 0.01]
    np.testing.assert_allclose(compute_learning_rates(config, 5, 2), expected, rtol=1e-6)


@pytest.mark.parametrize("schedule", ["cosine", "step", "one_cycle"])
@pytest.mark.parametrize("warmup_start", [0, 0.5])
def test_make_schedule_warmup_start_sets_first_learning_rate(schedule, warmup_start):
    config = OptimizerConfig(learning_rate=1, schedule=schedule, warmup=0.3, warmup_start=warmup_start)
    assert make_schedule(config, 10, 10)(0) == pytest.approx(warmup_start, abs=1e-7)


def test_make_optimizer_accumulation_advances_schedule_once_per_update():
    config = OptimizerConfig(name="sgd", momentum=0, weight_decay=0)
    optimizer = make_optimizer(config, lambda step: 1.0 + step, accumulate=2)
    weight, actual = np.float32(0), []
    state, compute_update = optimizer.init(weight), jax.jit(optimizer.update)
    for gradient in np.float32([1, 3, 5, 7]):
        update, state = compute_update(gradient, state, weight)
        weight = optax.apply_updates(weight, update)
        actual.append(weight)
    np.testing.assert_allclose(actual, [0, -2, -2, -2 - 2 * 6])


def test_make_optimizer_heads_first_delays_encoder_with_kernel_only_decay():
    config = OptimizerConfig(weight_decay=0.5, decay="kernels", heads_first=0.5)
    optimizer = make_optimizer(config, lambda step: 0.1 * (1 + step), total_steps=4)
    params = {"encoder": {"kernel": ONE}, "head": {"kernel": ONE, "bias": ONE}}
    state, compute_update, actual = optimizer.init(params), jax.jit(optimizer.update), []
    for _ in range(3):
        updates, state = compute_update(params, state, params)
        actual.append([updates["encoder"]["kernel"], updates["head"]["kernel"], updates["head"]["bias"]])
    np.testing.assert_allclose(actual, [[0, -0.15, -0.1], [0, -0.3, -0.2], [-0.45, -0.45, -0.3]], rtol=1e-4)


def test_list_layer_groups_vit_orders_layers_from_input_to_output():
    assert list_layer_groups(vcjax.create_model("vit_small_patch14_dinov2", depth=2, image_size=28)) == LAYERS


def test_make_optimizer_layer_decay_scales_updates_of_unfrozen_layers():
    config = OptimizerConfig(name="sgd", weight_decay=1, layer_decay=0.5, frozen=1)
    optimizer = make_optimizer(config, lambda step: 1.0, layers=LAYERS)
    params = {name: {"kernel": ONE} for names in LAYERS for name in names}
    updates, _ = jax.jit(optimizer.update)(params, optimizer.init(params), params)
    actual = {name: float(update["kernel"]) for name, update in updates.items()}
    assert actual == {"embed": 0, "blocks_0": -0.5, "blocks_1": -1, "norm": -2, "head": -2}


def test_make_optimizer_all_layers_frozen_raises():
    with pytest.raises(vcjax.VcjaxError, match="less than the model's layer count, 4; got 4"):
        make_optimizer(OptimizerConfig(frozen=4), lambda step: 1.0, layers=LAYERS)
