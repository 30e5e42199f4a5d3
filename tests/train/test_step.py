import jax
import jax.numpy as jnp
import optax
import pytest

from vcjax.tasks.base import LossAux
from vcjax.train.step import create_train_state, make_train_step


class LinearTask:
    """A task whose only parameter has a gradient of -1."""

    def augment(self, batch, key):
        return batch

    def compute_loss(self, variables, batch, key):
        return -variables["params"]["weight"], LossAux({}, {})


def test_train_step_with_accumulation_updates_ema_once_per_optimizer_update():
    optimizer = optax.MultiSteps(optax.sgd(1.0), 2).gradient_transformation()
    train_step = jax.jit(make_train_step(LinearTask(), optimizer, ema=0.5, accumulate=2))
    state = create_train_state({"params": {"weight": jnp.zeros(())}}, optimizer, 0, ema=0.5)
    expected_average = 0
    for step in range(1, 15):
        for _ in range(2):
            state, _ = train_step(state, {})
        expected_average += (1 - min(0.5, step / (step + 9))) * (step - expected_average)
        assert state.variables["params"]["weight"] == step
        assert state.eval_variables["params"]["weight"] == pytest.approx(expected_average)
