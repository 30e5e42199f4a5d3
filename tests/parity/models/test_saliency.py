"""Grad-CAM against an implementation with PyTorch's hooks."""

import jax
import numpy as np
import pytest
import timm
import torch

import vcjax
from tests.helpers import compute_relative_error, sample_normal
from tests.parity.helpers import convert_to_flax_variables, create_perturbed_torch_model, to_float64, to_nchw_tensor
from vcjax.models.saliency import grad_cam

pytestmark = pytest.mark.parity
IMAGE_SIZE = 96


def compute_torch_grad_cam(torch_model, images, module_name):
    """Return the heatmap of the predicted class at the output of the submodule `module_name`."""
    outputs = []
    torch_model.get_submodule(module_name).register_forward_hook(lambda _module, _args, output: outputs.append(output))
    (gradient,) = torch.autograd.grad(torch_model(images).amax(1).sum(), outputs)
    activation = outputs[0].detach()
    if activation.ndim == 3:  # Drop the class token, and arrange the patch tokens as a feature map.
        gradient, activation = (x[:, 1:].mT.unflatten(2, (IMAGE_SIZE // 16, -1)) for x in (gradient, activation))
    heatmap = (gradient.mean((2, 3), keepdim=True) * activation).sum(1).relu()
    return heatmap / heatmap.amax((1, 2), keepdim=True)


@pytest.mark.parametrize(
    ("name", "vcjax_args", "timm_args", "layer", "module_name"),
    [
        ("resnet18", {"depths": (1, 1, 1, 1)}, {"layers": (1, 1, 1, 1)}, "stage2", "layer2"),
        ("vit_tiny_patch16_224", {"depth": 2}, {"depth": 2, "img_size": IMAGE_SIZE}, None, "blocks.1.norm1"),
    ],
    ids=["resnet", "vit"],
)
def test_grad_cam_heatmap_matches_torch(name, vcjax_args, timm_args, layer, module_name):
    """The comparison is in float64: in float32, one ReLU's sign can change an early layer's heatmap by percents."""
    model = vcjax.create_model(name, num_classes=7, image_size=IMAGE_SIZE, **vcjax_args)
    torch_model = create_perturbed_torch_model(timm.create_model, name, num_classes=7, **timm_args)
    variables = to_float64(convert_to_flax_variables(model, torch_model.state_dict()))
    images = sample_normal(1, IMAGE_SIZE, IMAGE_SIZE, 3).astype(np.float64)

    with jax.enable_x64():
        actual = jax.jit(lambda variables, images: grad_cam(model, variables, images, layer=layer))(variables, images)
    expected = compute_torch_grad_cam(torch_model.eval().double(), to_nchw_tensor(images), module_name)

    assert compute_relative_error(actual, expected) < 1e-8
