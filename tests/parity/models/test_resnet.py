"""ResNet in training mode against timm."""

import functools

import jax
import numpy as np
import pytest
import timm
import torch

import vcjax
from tests.helpers import compute_relative_error, sample_normal
from tests.parity.helpers import (
    compute_max_relative_error,
    convert_to_flax_variables,
    create_perturbed_torch_model,
    get_parameter_gradients,
    to_float64,
    to_nchw_tensor,
)
from vcjax import losses

pytestmark = pytest.mark.parity
CLASS_COUNT = 5


@pytest.fixture(params=[("resnet18", (1, 1, 1, 1)), ("resnet50", (2, 1, 1, 1))], ids=["basic", "bottleneck"])
def model_and_reference(request):
    """A shallow ResNet that has both identity and projection shortcuts."""
    name, depths = request.param
    model = vcjax.create_model(name, num_classes=CLASS_COUNT, depths=depths)
    torch_model = create_perturbed_torch_model(timm.create_model, name, num_classes=CLASS_COUNT, layers=depths)
    return model, convert_to_flax_variables(model, torch_model.state_dict()), torch_model.train()


def test_resnet_logits_and_running_statistics_match_timm(model_and_reference):
    model, variables, torch_model = model_and_reference
    apply = jax.jit(functools.partial(model.apply, train=True, mutable=["batch_stats"]))

    for seed in range(3):
        images = sample_normal(8, 64, 80, 3, seed=seed)
        logits, updates = apply(variables, images)
        variables |= updates
        with torch.no_grad():
            assert compute_relative_error(logits, torch_model(to_nchw_tensor(images))) < 1e-4

    expected = convert_to_flax_variables(model, torch_model.state_dict())
    assert compute_max_relative_error(variables["batch_stats"], expected["batch_stats"]) < 1e-4


def test_resnet_parameter_gradients_match_timm(model_and_reference):
    """The comparison is in float64, where rounding does not change the sign of a ReLU's input."""
    model, variables, torch_model = model_and_reference
    images, labels = sample_normal(4, 48, 64, 3).astype(np.float64), np.arange(4)

    def compute_loss(params, batch_stats, images):
        variables = {"params": params, "batch_stats": batch_stats}
        logits, _ = model.apply(variables, images, train=True, mutable=["batch_stats"])
        return losses.cross_entropy(logits, labels)

    with jax.enable_x64():
        actual = jax.jit(jax.grad(compute_loss))(*to_float64((variables["params"], variables["batch_stats"])), images)
    torch_logits = torch_model.double()(to_nchw_tensor(images))
    torch.nn.functional.cross_entropy(torch_logits, torch.tensor(labels)).backward()
    expected = convert_to_flax_variables(model, torch_model.state_dict() | get_parameter_gradients(torch_model))

    assert compute_max_relative_error(actual, expected["params"]) < 1e-6
