"""The re-identification network against its PyTorch reference, in training mode."""

import functools

import jax
import numpy as np
import optax
import pytest
import torch
from torch.optim import lr_scheduler

import vcjax
from experiments.torch_reference import reid
from experiments.torch_reference.weights import convert_to_state_dict, load_flax_variables
from tests.helpers import compute_relative_error, make_random_variables, sample_normal
from tests.parity.helpers import assert_state_dicts_close, get_parameter_gradients, to_float64, to_nchw_tensor
from vcjax.tasks.registry import create_task
from vcjax.train.optimizer import make_optimizer, make_schedule

pytestmark = pytest.mark.parity
STEP_COUNT = 20
LABELS = np.array([0, 0, 1, 1, 2, 2])


def load_float64_reference(model, variables):
    return load_flax_variables(reid.ReIDNet(model).double().train(), model, variables)


@pytest.mark.parametrize(
    "model_args",
    [{"sequential_gates": True}, {"attention": None, "fusion": False}, {"attention": "rga", "fusion": False}],
    ids=["attention_and_fusion", "baseline", "rga"],
)
def test_reid_variant_forward_pass_matches_reference(model_args):
    image_size = (100, 76)  # Not a multiple of the total stride.
    model = vcjax.create_model(
        "reid_multiscale", num_classes=3, image_size=image_size, depths=(1, 1, 1, 1), **model_args
    )
    variables = make_random_variables(model)
    torch_model = load_float64_reference(model, variables)
    contrasts = np.linspace(0.5, 2, 6, dtype=np.float32)
    images = sample_normal(6, *image_size, 3) * contrasts[:, None, None, None]

    apply = jax.jit(functools.partial(model.apply, train=True, method="features", mutable=["batch_stats"]))
    features, updates = apply(variables, images)
    with torch.no_grad():
        expected_logits, expected_pooled = torch_model(to_nchw_tensor(images).double())

    assert compute_relative_error(features["logits"], expected_logits) < 1e-4
    assert compute_relative_error(features["pooled"], expected_pooled) < 1e-4
    assert_state_dicts_close(convert_to_state_dict(model, updates), torch_model.state_dict(), 1e-4)


@pytest.mark.full_size
def test_pretrained_reid_recipe_steps_match_reference():
    """Uses the recipe's loss, optimizer and schedule. In float64, rounding changes no ReLU's sign and no argmax."""
    config = vcjax.recipe("reid_multiscale")
    model, variables = vcjax.load_pretrained("reid_multiscale", num_classes=3)
    task = create_task(config, ["a", "b", "c"], model)
    schedule = make_schedule(config.optimizer, 1, STEP_COUNT)
    # An int32 step count would give a float32 learning rate.
    optimizer = make_optimizer(config.optimizer, lambda step: schedule(step.astype("float64")))
    torch_model = load_float64_reference(model, variables)
    torch_optimizer = torch.optim.Adam(torch_model.parameters(), 3.5e-4, weight_decay=5e-4, fused=True)
    warmup = lr_scheduler.LinearLR(torch_optimizer, 0.01, total_iters=2)
    torch_schedule = lr_scheduler.ChainedScheduler([warmup, lr_scheduler.MultiStepLR(torch_optimizer, [7, 12])])

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def train_step(variables, optimizer_state, images):
        def compute_loss(params):
            batch = {"image": images, "label": LABELS}
            return task.compute_loss(variables | {"params": params}, batch, jax.random.key(0))

        (loss, aux), gradients = jax.value_and_grad(compute_loss, has_aux=True)(variables["params"])
        param_updates, optimizer_state = optimizer.update(gradients, optimizer_state, variables["params"])
        params = optax.apply_updates(variables["params"], param_updates)
        return aux.updates | {"params": params}, optimizer_state, loss, gradients

    with jax.enable_x64():
        variables = jax.device_put(to_float64(variables))
        optimizer_state = jax.jit(optimizer.init)(variables["params"])
        for step in range(STEP_COUNT):
            images = sample_normal(6, 48, 64, 3, seed=step % 4).astype(np.float64)
            variables, optimizer_state, loss, gradients = train_step(variables, optimizer_state, images)
            torch_optimizer.zero_grad()
            expected_loss = reid.compute_loss(*torch_model(to_nchw_tensor(images)), torch.tensor(LABELS))
            expected_loss.backward()
            assert float(loss) == pytest.approx(expected_loss.item(), rel=1e-8), f"loss at step {step}"
            if step == 0:
                actual_gradients = convert_to_state_dict(model, {"params": gradients})
                assert_state_dicts_close(actual_gradients, get_parameter_gradients(torch_model), 1e-8)
            torch_optimizer.step()
            torch_schedule.step()
    assert_state_dicts_close(convert_to_state_dict(model, variables), torch_model.state_dict(), 1e-6)
