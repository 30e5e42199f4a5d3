"""The stored parameter and multiply-accumulate (MAC) counts against PyTorch and the papers."""

import math

import pytest
import timm
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

import vcjax
from experiments.torch_reference.networks import create_torch_model
from tests.parity.helpers import REPRESENTATIVE_TIMM_MODELS, list_timm_models
from vcjax.files import read_json
from vcjax.report.models import COSTS_PATH

pytestmark = pytest.mark.parity
STORED_COSTS = read_json(COSTS_PATH)
# Millions of parameters, and billions of MACs.
PUBLISHED_COSTS = {
    "cswin_tiny": (23, 4.3),
    "cswin_small": (35, 6.9),
    "cswin_base": (78, 15.0),
    "uniformer_small": (22, 3.6),
    "uniformer_base": (50, 8.3),
}


class SkipInPlaceOps(TorchFunctionMode):
    """Skips the in-place ops of weight initialization, which are slow on the meta device and change no shape."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function.__name__.endswith("_") and not function.__name__.endswith("__"):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs)


def create_meta_model(model_factory, *args, **kwargs):
    with torch.device("meta"), SkipInPlaceOps():
        return model_factory(*args, **kwargs)


def count_parameters(torch_model):
    return sum(parameter.numel() for parameter in torch_model.parameters())


def test_stored_parameter_counts_match_timm():
    for name in list_timm_models():
        expected = count_parameters(create_meta_model(timm.create_model, name, num_classes=1000))
        assert STORED_COSTS[name]["parameters"] == expected, name


@pytest.mark.parametrize("name", PUBLISHED_COSTS)
def test_stored_parameter_count_matches_reference(name):
    expected = count_parameters(create_meta_model(create_torch_model, name, vcjax.create_model(name)))
    assert STORED_COSTS[name]["parameters"] == expected


@pytest.mark.parametrize("name", PUBLISHED_COSTS)
def test_stored_costs_match_paper(name):
    million_parameters, billion_macs = PUBLISHED_COSTS[name]
    assert math.ceil(STORED_COSTS[name]["parameters"] / 1e6) == million_parameters  # Both papers round up.
    assert STORED_COSTS[name]["macs"] / 1e9 == pytest.approx(billion_macs, rel=0.02)


# ConViT is excluded: its positional attention takes fewer MACs in vcjax than in timm.
@pytest.mark.parametrize("name", sorted({*REPRESENTATIVE_TIMM_MODELS, "deit_small_patch16_224"} - {"convit_small"}))
def test_stored_mac_count_matches_torch(name):
    torch_model = create_meta_model(timm.create_model, name).eval()
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        torch_model(torch.zeros(1, 3, *vcjax.create_model(name).preprocessing.size))
    assert STORED_COSTS[name]["macs"] == pytest.approx(counter.get_total_flops() / 2, rel=1e-3)
