"""Training of a Flax module and its PyTorch reference side by side, with the same dropout masks.

The reference always runs in float64. For gradients and optimizer steps the Flax module does too, so that rounding
changes neither the sign of a ReLU's input nor the index of a maximum.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import timm
import torch

import vcjax
from experiments.torch_reference.weights import convert_to_state_dict, load_flax_variables
from tests.helpers import compute_relative_error, sample_normal
from tests.parity.helpers import assert_state_dicts_close, get_parameter_gradients, to_float64, to_nchw_tensor
from vcjax import layers, losses
from vcjax.train.optimizer import make_optimizer, make_schedule

STEP_COUNT = 20


def apply_with_recorded_masks(module, variables, inputs, key):
    """Apply `module` in training mode. Return its output, its updates, and each dropout's `(rate, mask)` in order."""
    masks = []

    def record_mask(method, args, kwargs, context):
        is_dropout_call = isinstance(context.module, layers.Dropout) and context.method_name == "__call__"
        if not is_dropout_call or not context.module.rate:
            return method(*args, **kwargs)
        rate, mask = context.module.rate, method(jnp.ones_like(args[0]), **kwargs) > 0
        masks.append((rate, mask))
        return args[0] * mask / (1 - rate)

    with nn.intercept_methods(record_mask):
        outputs, updates = module.apply(variables, inputs, train=True, rngs={"dropout": key}, mutable=["batch_stats"])
    return outputs, dict(updates), masks


def apply_with_replayed_masks(torch_model, inputs, masks):
    """Apply `torch_model` in training mode with the recorded `masks`. A feature map is returned as NHWC."""
    remaining_masks = list(masks)

    def replay_mask(dropout, args, _output):
        rate = dropout.p if isinstance(dropout, torch.nn.Dropout) else dropout.drop_prob
        recorded_rate, mask = remaining_masks.pop(0)
        assert recorded_rate == pytest.approx(rate)
        mask = to_nchw_tensor(mask) if mask.ndim == 4 else torch.tensor(np.asarray(mask))
        return args[0] * mask.reshape(args[0].shape) / (1 - rate)

    dropouts = [layer for layer in torch_model.modules() if isinstance(layer, torch.nn.Dropout | timm.layers.DropPath)]
    hooks = [dropout.register_forward_hook(replay_mask) for dropout in dropouts]
    outputs = torch_model.train()(inputs)
    for hook in hooks:
        hook.remove()
    assert not remaining_masks
    return outputs if outputs.ndim == 2 else outputs.permute(0, 2, 3, 1)


def assert_forward_pass_matches(module, variables, torch_model, input_shape):
    """Assert that the float32 output and running statistics in training mode match the reference."""
    load_flax_variables(torch_model.double(), module, variables)
    inputs = sample_normal(*input_shape)
    apply = jax.jit(functools.partial(apply_with_recorded_masks, module))
    actual, updates, masks = apply(variables, inputs, jax.random.key(0))
    with torch.no_grad():
        expected = apply_with_replayed_masks(torch_model, to_nchw_tensor(inputs).double(), masks)
    error = compute_relative_error(actual, expected)
    assert error < 1e-4, f"output: relative error {error:.3g}"
    assert_state_dicts_close(convert_to_state_dict(module, updates), torch_model.state_dict(), 1e-4)


def assert_adam_steps_match(module, variables, torch_model, input_shape, class_count):
    """Assert equal gradients at the first Adam step, equal losses at every step, and equal final running statistics."""
    load_flax_variables(torch_model.double(), module, variables)
    labels = np.arange(input_shape[0]) % class_count
    config = vcjax.recipe("simam_efficientnet_b4").optimizer
    optimizer = make_optimizer(config, make_schedule(config, 1, STEP_COUNT))
    # PyTorch rejects an empty parameter list, and SimAM has no parameters.
    torch_optimizer = torch.optim.Adam([*torch_model.parameters(), torch.zeros(1, requires_grad=True)], 1e-3)
    torch_schedule = torch.optim.lr_scheduler.CosineAnnealingLR(torch_optimizer, STEP_COUNT, 1e-7)

    def to_logits(outputs):
        return outputs if outputs.ndim == 2 else outputs.mean((1, 2))

    @jax.jit
    def train_step(variables, optimizer_state, inputs, key):
        def compute_loss(params, inputs):
            outputs, updates, masks = apply_with_recorded_masks(module, variables | {"params": params}, inputs, key)
            return losses.cross_entropy(to_logits(outputs), labels), (updates, masks)

        params = variables["params"]
        (loss, (updates, masks)), gradients = jax.value_and_grad(compute_loss, (0, 1), has_aux=True)(params, inputs)
        param_updates, optimizer_state = optimizer.update(gradients[0], optimizer_state, params)
        variables = updates | {"params": optax.apply_updates(params, param_updates)}
        return variables, optimizer_state, loss, gradients, masks

    with jax.enable_x64():
        variables = to_float64({"params": {}} | variables)
        optimizer_state = jax.jit(optimizer.init)(variables["params"])
        for step in range(STEP_COUNT):
            inputs = sample_normal(*input_shape, seed=step % 4).astype(np.float64)
            variables, optimizer_state, loss, (param_gradients, input_gradient), masks = train_step(
                variables, optimizer_state, inputs, jax.random.key(step)
            )
            torch_inputs = to_nchw_tensor(inputs).requires_grad_()
            torch_optimizer.zero_grad()
            torch_logits = to_logits(apply_with_replayed_masks(torch_model, torch_inputs, masks))
            expected_loss = torch.nn.functional.cross_entropy(torch_logits, torch.tensor(labels))
            expected_loss.backward()
            assert float(loss) == pytest.approx(expected_loss.item(), rel=1e-6), f"loss at step {step}"
            if step == 0:
                assert compute_relative_error(to_nchw_tensor(input_gradient), torch_inputs.grad) < 1e-8
                actual_gradients = convert_to_state_dict(module, {"params": param_gradients})
                assert_state_dicts_close(actual_gradients, get_parameter_gradients(torch_model), 1e-8)
            torch_optimizer.step()
            torch_schedule.step()
    actual_stats = convert_to_state_dict(module, {"batch_stats": variables.get("batch_stats", {})})
    assert_state_dicts_close(actual_stats, torch_model.state_dict(), 1e-5)
