"""Loading torchvision's state dicts, with random weights."""

import re

import pytest
import torch
import torchvision

import vcjax
from tests.helpers import ROOT
from tests.parity.helpers import assert_logits_match, create_perturbed_torch_model, load_via_safetensors

pytestmark = pytest.mark.parity


@pytest.mark.full_size
@pytest.mark.parametrize("name", ["alexnet", "mobilenet_v2", "vgg11"])
def test_documented_pth_conversion_logits_match_torchvision(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch_model = create_perturbed_torch_model(torchvision.models.get_model, name, num_classes=11)
    torch.save(torch_model.state_dict(), "in.pth")
    page = (ROOT / "docs" / "models.md").read_text(encoding="utf-8")

    exec(re.search(r'python -c "(.*)"', page)[1], {})

    assert_logits_match(*vcjax.load_pretrained(name, file="out.safetensors"), torch_model, (100, 330))


def test_load_pretrained_densenet_legacy_keys_logits_match_torchvision(tmp_path):
    depths = (2, 1, 1, 1)
    torch_model = create_perturbed_torch_model(
        torchvision.models.DenseNet, growth_rate=8, block_config=depths, num_init_features=16
    )
    # torchvision's published checkpoints have `norm.1` where its modules have `norm1`.
    state_dict = {
        re.sub(r"(layer\d\.(norm|conv))", r"\1.", key): tensor for key, tensor in torch_model.state_dict().items()
    }

    model, variables = load_via_safetensors("densenet121", state_dict, tmp_path, depths=depths, growth=8)

    assert_logits_match(model, variables, torch_model, (64, 64))
