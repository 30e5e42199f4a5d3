"""The Swin Transformer's logits and gradients against timm."""

import pytest
import timm
import torch

from experiments.torch_reference.weights import convert_to_state_dict
from tests.helpers import compute_relative_error, compute_value_and_gradients, sample_normal
from tests.parity.helpers import (
    assert_state_dicts_close,
    backpropagate,
    get_parameter_gradients,
    load_via_safetensors,
    to_nchw_tensor,
)
from tests.parity.small_models import SWIN_NAME, TIMM_SWIN_ARGS

pytestmark = pytest.mark.parity


@pytest.mark.parametrize("image_size", [(56, 56), (76, 100)], ids=["whole_windows", "padded_windows"])
def test_swin_logits_and_gradients_match_timm(image_size, tmp_path):
    torch.manual_seed(0)
    torch_model = timm.create_model(SWIN_NAME, img_size=image_size, num_classes=3, **TIMM_SWIN_ARGS)
    for tensor in torch_model.state_dict().values():
        tensor += 0.2 * torch.randn_like(tensor)
    model, variables = load_via_safetensors(
        SWIN_NAME, torch_model.state_dict(), tmp_path, width=8, depths=(2, 2), heads=2
    )
    images = sample_normal(2, *image_size, 3)

    actual, gradients = compute_value_and_gradients(lambda variables: model.apply(variables, images), variables)
    expected = backpropagate(torch_model(to_nchw_tensor(images)))

    assert compute_relative_error(actual, expected) < 1e-5
    assert_state_dicts_close(convert_to_state_dict(model, gradients), get_parameter_gradients(torch_model), 1e-4)
