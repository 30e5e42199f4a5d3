"""GPU kernels and bfloat16 against PyTorch on the CPU. With `--on-cpu`, these tests also run without a GPU."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import vcjax
from experiments.torch_reference.networks import create_torch_model
from experiments.torch_reference.weights import load_flax_variables
from tests.helpers import (
    SMALL_INDVIT_ARGS,
    compute_relative_error,
    compute_value_and_gradients,
    make_random_variables,
    make_small_config,
    sample_normal,
)
from tests.parity.helpers import backpropagate, make_cotangent, to_nchw_tensor
from vcjax import ops
from vcjax.ops import dispatch

pytestmark = pytest.mark.gpu
MODEL_ARGS = {
    "dsicbamnet": {},
    "simam_efficientnet_b4": {},
    "indvit_tiny": SMALL_INDVIT_ARGS,
    "reid_multiscale": {"depths": (1, 1, 1, 1)},
    "msptf_tiny": {
        "backbone": {"width": 16, "depths": (2, 1, 1, 1), "heads": 1},
        "vit": {"width": 32, "depth": 3, "heads": 2},
        "pyramid_width": 16,
        "head_width": 16,
    },
}


@pytest.fixture(autouse=True)
def require_gpu(request):
    if dispatch.targets_cpu() and not request.config.getoption("on_cpu"):
        pytest.skip("JAX has no GPU device; pass --on-cpu to run this test on the CPU")


def compute_torch_feature(torch_model, images, feature_name):
    """Return the reference's counterpart of the vcjax feature `p2` or `logits`."""
    if feature_name == "p2":
        return torch_model.backbone(images)["1"].movedim(1, -1)
    outputs = torch_model(images)
    return outputs[0] if isinstance(outputs, tuple) else outputs


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.full_size if "b4" in name else ()) for name in MODEL_ARGS]
)
def test_model_in_float32_and_bfloat16_matches_torch(name):
    model = vcjax.create_model(name, num_classes=5, image_size=64, **MODEL_ARGS[name])
    variables, images = make_random_variables(model), sample_normal(2, 64, 64, 3)
    feature_name = "p2" if name == "msptf_tiny" else "logits"
    torch_model = load_flax_variables(create_torch_model(name, model), model, variables).eval().requires_grad_(False)
    torch_images = to_nchw_tensor(images).requires_grad_()
    expected = backpropagate(compute_torch_feature(torch_model, torch_images, feature_name))

    def compute_feature(variables, images):
        return model.apply(variables, images, method="features")[feature_name]

    @jax.jit
    def compute_feature_and_gradient(variables, images):
        feature, vjp = jax.vjp(functools.partial(compute_feature, variables), images)
        return feature, *vjp(make_cotangent(feature.shape))

    with jax.default_matmul_precision("highest"):  # TF32's rounding errors would mask a bug.
        actual, gradient = compute_feature_and_gradient(variables, images)
    actual_bfloat16 = jax.jit(compute_feature)(variables, images.astype(jnp.bfloat16))

    assert compute_relative_error(actual, expected) < 1e-4
    gradient_errors = (to_nchw_tensor(gradient) - torch_images.grad).abs() / torch_images.grad.abs().max()
    assert gradient_errors.median() < 1e-4
    assert gradient_errors.max() < 0.1  # Rounding may change a ReLU's sign or an argmax.
    assert compute_relative_error(actual_bfloat16, expected) < 5e-2


def sample_attention_inputs(*shape):
    """Return a bfloat16 query, key and value of shape `[batch, tokens, heads, head_width]`."""
    return [sample_normal(*shape, seed=seed).astype(jnp.bfloat16) for seed in range(3)]


def assert_attention_matches_torch(*arrays):
    """Compare the output and gradients of `ops.attention` for a query, key, value and optional bias with float32."""
    tensors = [torch.tensor(array.astype(np.float32), requires_grad=True) for array in arrays]
    query, key, value = (tensor.transpose(1, 2) for tensor in tensors[:3])
    bias = tensors[3].repeat(len(query) // len(tensors[3]), 1, 1, 1) if len(tensors) == 4 else None
    output = torch.nn.functional.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2)
    expected = backpropagate(output), *(tensor.grad for tensor in tensors)

    actual = compute_value_and_gradients(ops.attention, *arrays)

    errors = list(map(compute_relative_error, actual, expected))
    assert max(errors) < 3e-2, errors


@pytest.mark.parametrize("token_count", [7, 64, 197])
def test_attention_bfloat16_matches_torch(token_count):
    assert_attention_matches_torch(*sample_attention_inputs(2, token_count, 3, 64))


@pytest.mark.parametrize(("batch_size", "window_count"), [(1444, 1), (36, 9)])
def test_biased_attention_bfloat16_matches_torch(batch_size, window_count):
    bias = sample_normal(window_count, 3, 49, 49, seed=3)
    assert_attention_matches_torch(*sample_attention_inputs(batch_size, 49, 3, 32), bias)


@pytest.fixture
def requested_implementations(monkeypatch):
    """The `implementation` of each `jax.nn.dot_product_attention` call. XLA's runs if the device lacks cuDNN's."""
    implementations = []
    dot_product_attention, has_cudnn_attention = jax.nn.dot_product_attention, dispatch.has_fast_bfloat16()

    def record_call(*args, implementation, **kwargs):
        implementations.append(implementation)
        return dot_product_attention(*args, implementation=implementation if has_cudnn_attention else "xla", **kwargs)

    monkeypatch.setattr(jax.nn, "dot_product_attention", record_call)
    return implementations


@pytest.mark.parametrize("token_count", [7, 64, 197])
def test_attention_bfloat16_on_ampere_uses_cudnn(token_count, requested_implementations):
    arrays = sample_attention_inputs(2, token_count, 3, 64)

    with dispatch.use_target(dispatch.Target("gpu", compute_capability=8.0)):
        assert_attention_matches_torch(*arrays)

    assert requested_implementations == ["cudnn"]
    if dispatch.has_fast_bfloat16():
        assert (
            "cudnn" in jax.jit(functools.partial(compute_value_and_gradients, ops.attention)).lower(*arrays).as_text()
        )


def test_attention_bfloat16_before_ampere_does_not_use_cudnn(requested_implementations):
    with dispatch.use_target(dispatch.Target("gpu", compute_capability=7.5)):
        assert_attention_matches_torch(*sample_attention_inputs(2, 64, 3, 64))

    assert requested_implementations == []


def test_fit_bfloat16_learns_and_predicts(color_dataset, tmp_path):
    run = vcjax.fit(color_dataset, tmp_path / "run", make_small_config(precision="bfloat16", epochs=8))
    assert run.results["top1"] == 1
    assert {prediction["label"] for prediction in run.predict(color_dataset / "red")} == {"red"}
