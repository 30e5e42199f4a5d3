"""The distribution of each initial tensor against timm's."""

import numpy as np
import pytest
import timm
import torch
from flax import traverse_util

import vcjax
from tests.parity.helpers import convert_to_flax_variables
from tests.parity.small_models import SMALL_MODELS, SmallModel
from vcjax.models.variables import init_variables

pytestmark = pytest.mark.parity


@pytest.mark.parametrize(
    "name",
    [*SMALL_MODELS, *(pytest.param(name, marks=pytest.mark.full_size) for name in ("efficientnet_b0", "resnet18"))],
)
def test_init_variables_mean_and_std_match_timm(name):
    vcjax_args, timm_args = SMALL_MODELS.get(name, SmallModel({}, {}))
    model = vcjax.create_model(name, **vcjax_args)
    torch.manual_seed(0)
    timm_variables = convert_to_flax_variables(model, timm.create_model(name, **timm_args).state_dict())
    timm_tensors = traverse_util.flatten_dict(timm_variables)

    for path, tensor in traverse_util.flatten_dict(init_variables(model)).items():
        # NumPy arrays, since a reduction of a JAX array would compile once for each shape.
        actual, expected = np.asarray(tensor), np.asarray(timm_tensors[path])
        tolerance = 5 * expected.std() / np.sqrt(actual.size)  # Five standard errors.
        assert abs(actual.std() - expected.std()) <= tolerance, path
        assert abs(actual.mean() - expected.mean()) <= tolerance, path
