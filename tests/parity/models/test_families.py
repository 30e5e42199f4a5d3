"""Small models of each classifier family against timm or a PyTorch reference, with random weights."""

import copy

import pytest

import vcjax
from experiments.torch_reference.networks import create_torch_model
from tests.parity.helpers import (
    assert_logits_match,
    assert_training_mode_matches,
    convert_to_flax_variables,
    create_perturbed_torch_model,
    load_via_safetensors,
)
from tests.parity.small_models import SMALL_MODELS, create_small_timm_model

pytestmark = pytest.mark.parity
CLASS_COUNT = 7
CSWIN_ARGS = {"width": 16, "depths": (1, 1, 1, 1), "stripes": (1, 2, 4), "drop_path": 0}
UNIFORMER_ARGS = {"depths": (1, 1, 1, 1), "widths": (8, 16, 32, 48), "head_width": 16, "drop_path": 0}


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_classifier_training_mode_matches_timm(name):
    model = vcjax.create_model(name, num_classes=CLASS_COUNT, **SMALL_MODELS[name].vcjax_args)
    torch_model = create_small_timm_model(name, num_classes=CLASS_COUNT)
    assert_training_mode_matches(model, convert_to_flax_variables(model, torch_model.state_dict()), torch_model)


@pytest.fixture(
    params=[
        pytest.param(("cswin_tiny", CSWIN_ARGS | {"image_size": (64, 64)}), id="cswin"),
        pytest.param(("cswin_tiny", CSWIN_ARGS | {"image_size": (72, 104)}), id="cswin_partial_stripes"),
        pytest.param(("uniformer_small", UNIFORMER_ARGS | {"image_size": (64, 96)}), id="uniformer"),
    ],
    scope="module",
)
def model_and_reference(request, tmp_path_factory):
    """A model of a family that timm lacks, loaded from the state dict of its PyTorch reference."""
    name, model_args = request.param
    model = vcjax.create_model(name, num_classes=CLASS_COUNT, **model_args)
    torch_model = create_perturbed_torch_model(create_torch_model, name, model)
    directory = tmp_path_factory.mktemp(name)
    return *load_via_safetensors(name, torch_model.state_dict(), directory, **model_args), torch_model


def test_classifier_logits_match_reference(model_and_reference):
    assert_logits_match(*model_and_reference)


def test_classifier_training_mode_matches_reference(model_and_reference):
    model, variables, torch_model = model_and_reference
    assert_training_mode_matches(model, variables, copy.deepcopy(torch_model))  # Training updates its statistics.
