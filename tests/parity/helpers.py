"""Conversions between vcjax and PyTorch, and the assertions that several parity tests use."""

import jax
import numpy as np
import timm
import torch
from flax import traverse_util
from safetensors.torch import save_file

import vcjax
from tests.helpers import compute_relative_error, sample_normal
from vcjax.weights.convert import convert_state_dict

# The full-size models that `.ci/full` compares with timm on random weights. The other models of the papers' tables
# are tested with pretrained weights or with torchvision's state dicts.
REPRESENTATIVE_TIMM_MODELS = (
    "convit_small",
    "crossvit_small_240",
    "densenet201",
    "levit_256",
    "maxvit_tiny_rw_224",
    "mobilenetv2_140",
    "pvt_v2_b2_li",
    "resnet34",
    "vgg11",
    "visformer_tiny",
)


def list_timm_models():
    """Return the names of the vcjax models that timm also has."""
    return [name for name in vcjax.list_models() if timm.is_model(name)]


def to_nchw_tensor(images):
    return torch.tensor(np.asarray(images)).permute(0, 3, 1, 2)


def to_float64(tree):
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), tree)


def make_cotangent(shape):
    """Return the cotangent that `compute_value_and_gradients` uses for an output of this shape."""
    return np.round(16 * sample_normal(*shape, seed=9)) / 16


def backpropagate(output):
    """Run PyTorch's backward pass from `output` with `make_cotangent`, and return `output` detached."""
    output.backward(torch.tensor(make_cotangent(output.shape)))
    return output.detach()


def get_parameter_gradients(torch_model):
    return {key: parameter.grad for key, parameter in torch_model.named_parameters()}


def create_perturbed_torch_model(model_factory, *args, **kwargs):
    """Return `model_factory(*args, **kwargs)` with noise in every tensor, so that no 0 or 1 can mask an error."""
    torch.manual_seed(0)
    torch_model = model_factory(*args, **kwargs)
    for key, tensor in torch_model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if tensor.ndim == 1 and "bias" not in key:
            tensor += 0.3 * torch.rand_like(tensor)  # Variances must stay positive.
        else:
            tensor += 0.02 * torch.randn_like(tensor)
    return torch_model


def convert_to_flax_variables(model, state_dict):
    """Return NumPy variables of `model`. Unlike `from_state_dict`, this compiles nothing."""
    arrays = {key: tensor.detach().numpy().copy() for key, tensor in state_dict.items()}
    return traverse_util.unflatten_dict(convert_state_dict(model, arrays, keep_head=True))


def load_via_safetensors(name, state_dict, directory, **fields):
    """Save `state_dict` in `directory`, and return the model and variables that `load_pretrained` reads from it."""
    path = directory / "weights.safetensors"
    save_file({key: tensor.contiguous() for key, tensor in state_dict.items()}, path)
    return vcjax.load_pretrained(name, file=path, **fields)


def compute_max_relative_error(actual, expected):
    """Return the largest relative error among the corresponding leaves of two pytrees."""
    return max(jax.tree.leaves(jax.tree.map(compute_relative_error, actual, expected)))


def assert_state_dicts_close(actual, expected, tolerance):
    """Assert that each tensor of `actual` is within the relative `tolerance` of the same key in `expected`."""
    # Some gradients are analytically 0, so their error is measured against the largest tensor.
    min_scale = 1e-3 * max((tensor.abs().max() for tensor in actual.values()), default=0)
    for key, tensor in actual.items():
        error = (tensor - expected[key]).abs().max()
        scale = max(expected[key].abs().max(), min_scale)
        assert error <= tolerance * scale, f"{key}: error={error:.3g}, scale={scale:.3g}"


def assert_logits_match(model, variables, torch_model, image_size=None):
    """Assert equal float32 logits in inference mode, by default at the model's input size."""
    images = sample_normal(2, *(image_size or model.preprocessing.size), 3)
    actual = jax.jit(model.apply)(variables, images)
    with torch.no_grad():
        expected = torch_model.eval()(to_nchw_tensor(images))
    error = compute_relative_error(actual, expected)
    assert error < 1e-4, f"logits: relative error {error:.3g}"


def assert_training_mode_matches(model, variables, torch_model):
    """Assert equal logits, input gradients and running statistics in training mode.

    The comparison is in float64, where rounding does not change the sign of a ReLU's input.
    """
    images = sample_normal(3, *model.preprocessing.size, 3).astype(np.float64)
    cotangent = sample_normal(3, model.num_classes, seed=1)

    def project_logits(images, variables):
        logits, updates = model.apply(variables, images, train=True, mutable=["batch_stats"])
        return (logits * cotangent).sum(), (logits, updates)

    with jax.enable_x64():
        gradient, (logits, updates) = jax.jit(jax.grad(project_logits, has_aux=True))(images, to_float64(variables))
    torch_images = to_nchw_tensor(images).requires_grad_()
    expected_logits = torch_model.double().train()(torch_images)
    expected_logits.backward(torch.tensor(cotangent).double())

    errors = {
        "logits": compute_relative_error(logits, expected_logits.detach()),
        "input gradient": compute_relative_error(to_nchw_tensor(gradient), torch_images.grad),
    }
    if updates:
        expected_stats = convert_to_flax_variables(model, torch_model.state_dict())["batch_stats"]
        errors["batch_stats"] = compute_max_relative_error(updates["batch_stats"], expected_stats)
    assert all(error < 1e-6 for error in errors.values()), errors
