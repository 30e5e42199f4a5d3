"""Optimizers, learning rate schedules and layer-wise decay against PyTorch and timm."""

import functools

import jax
import numpy as np
import pytest
import timm
import timm.optim
import torch

import vcjax
from tests.helpers import compute_relative_error, sample_normal
from vcjax import losses
from vcjax.config.optimizer import OptimizerConfig
from vcjax.models.variables import list_layer_groups
from vcjax.train.optimizer import make_optimizer, make_schedule

pytestmark = pytest.mark.parity
TORCH_OPTIMIZERS = {
    "adamw": torch.optim.AdamW,
    "adam": torch.optim.Adam,
    "sgd": functools.partial(torch.optim.SGD, momentum=0.9),
}


@pytest.mark.parametrize("name", TORCH_OPTIMIZERS)
def test_optimizer_with_restarts_clipping_and_label_smoothing_matches_torch(name):
    config = OptimizerConfig(
        name=name, learning_rate=0.05, weight_decay=0.1, cycle_epochs=2, clip_norm=0.2, final_learning_rate=1e-3
    )
    logits, labels = sample_normal(4, 3), np.array([0, 2, 1, 1])
    optimizer = make_optimizer(config, make_schedule(config, 4, 5))
    torch_logits = torch.tensor(logits, requires_grad=True)
    torch_optimizer = TORCH_OPTIMIZERS[name]([torch_logits], 0.05, weight_decay=0.1)
    torch_schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(torch_optimizer, 10, eta_min=1e-3)

    @jax.jit
    def train_step(logits, state):
        updates, state = optimizer.update(jax.grad(losses.cross_entropy)(logits, labels, 0.1), state, logits)
        return logits + updates, state

    state = optimizer.init(logits)
    for _ in range(20):
        logits, state = train_step(logits, state)
        torch_optimizer.zero_grad()
        torch.nn.functional.cross_entropy(torch_logits, torch.tensor(labels), label_smoothing=0.1).backward()
        torch.nn.utils.clip_grad_norm_([torch_logits], 0.2)
        torch_optimizer.step()
        torch_schedule.step()

    assert compute_relative_error(logits, torch_logits.detach()) < 1e-5


def test_one_cycle_schedule_matches_torch():
    torch_optimizer = torch.optim.SGD([torch.zeros(1)], 1)
    torch_schedule = torch.optim.lr_scheduler.OneCycleLR(torch_optimizer, 2e-4, total_steps=50)
    expected = []
    for _ in range(50):
        expected += torch_schedule.get_last_lr()
        torch_optimizer.step()
        torch_schedule.step()

    schedule = make_schedule(OptimizerConfig(learning_rate=2e-4, schedule="one_cycle", warmup=0.3), 5, 10)

    assert compute_relative_error(jax.jit(schedule)(np.arange(50)), expected) < 1e-5


def test_layer_groups_dinov2_match_timm_layer_decay():
    name, depth = "vit_small_patch14_dinov2", 3
    torch_model = timm.create_model(name, num_classes=5, img_size=28, depth=depth)
    param_groups = timm.optim.param_groups_layer_decay(torch_model, layer_decay=0.5)
    scales = {id(parameter): group["lr_scale"] for group in param_groups for parameter in group["params"]}
    parameters = torch_model.pos_embed, *(block.ls1.gamma for block in torch_model.blocks), torch_model.head.bias
    expected = [scales[id(parameter)] for parameter in parameters]

    group_count = len(list_layer_groups(vcjax.create_model(name, num_classes=5, image_size=28, depth=depth)))

    assert [0.5**exponent for exponent in reversed(range(group_count))] == expected
