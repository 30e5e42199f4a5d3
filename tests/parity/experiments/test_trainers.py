"""The PyTorch trainer of the `--twin` flag."""

import jax
import numpy as np
import optax
import pytest
import torch

from experiments import pages
from experiments.bench.trainers import TorchTrainer, TrainingJob, create_torch_optimizer
from experiments.tables import training
from tests.helpers import sample_normal
from vcjax import VcjaxError, recipe
from vcjax.config.optimizer import OptimizerConfig
from vcjax.data.sources.registry import open_dataset
from vcjax.train.optimizer import make_optimizer

pytestmark = pytest.mark.parity
LEARNING_RATE = 0.1


@pytest.mark.parametrize("decay", ["all", "kernels"])
@pytest.mark.parametrize("name", ["sgd", "adam", "adamw"])
def test_create_torch_optimizer_updates_match_optax(name, decay):
    config = OptimizerConfig(name=name, decay=decay, weight_decay=0.1, momentum=0.8, betas=(0.7, 0.9))
    layer = torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    torch_params = {"kernel": layer.weight, "bias": layer.bias}
    torch_optimizer = create_torch_optimizer(layer, config)
    for group in torch_optimizer.param_groups:
        group["lr"] = LEARNING_RATE
    params = {key: tensor.detach().numpy().copy() for key, tensor in torch_params.items()}
    optimizer = make_optimizer(config, lambda _: LEARNING_RATE)
    state, update = optimizer.init(params), jax.jit(optimizer.update)

    for step in range(3):
        gradients = {key: sample_normal(*value.shape, seed=step) for key, value in params.items()}
        for key, tensor in torch_params.items():
            tensor.grad = torch.empty_like(tensor).copy_(torch.tensor(gradients[key]))  # Keeps the memory format.
        torch_optimizer.step()
        updates, state = update(gradients, state, params)
        params = optax.apply_updates(params, updates)

    for key, tensor in torch_params.items():
        np.testing.assert_allclose(tensor.detach(), params[key], atol=1e-5)


def test_torch_trainer_sgd_config_uses_sgd(color_dataset, tmp_path):
    config = recipe("cnn").override({"image_size": 16, "optimizer.name": "sgd"})
    trainer = TorchTrainer(TrainingJob(open_dataset(color_dataset), config, tmp_path), compiled=False, from_cache=True)
    assert isinstance(trainer._optimizer, torch.optim.SGD)


@pytest.mark.parametrize("key", ["optimizer.ema", "loss.label_smoothing", "augment.mixup"])
def test_validate_request_override_unsupported_in_torch_raises(key):
    experiment = pages.load_experiment("reid")
    request = training.TableRequest(
        table_key="2",
        subset=experiment.subsets["vehicle-reid-2cam"],
        overrides={key: "0.2"},
        seed_count=None,
        train_torch_reference=True,
        only_missing=False,
    )
    with pytest.raises(VcjaxError, match=f"--twin does not support --config.{key}"):
        training.validate_request(experiment.get_table("2"), request)
