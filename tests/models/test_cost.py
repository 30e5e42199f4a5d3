"""Multiply-accumulate counts against hand calculations. `tests/parity` compares the stored counts with PyTorch's."""

import pytest

import vcjax
from vcjax.files import read_json
from vcjax.models.cost import cost
from vcjax.report.models import COSTS_PATH

STORED_COSTS = read_json(COSTS_PATH)
ALWAYS_RECOUNTED = {
    "cascade_rcnn_resnet18",
    "convit_tiny",
    "dsicbamnet",
    "indvit_tiny",
    "reid_resnet18",
    "visformer_tiny",
}


def test_cost_convolution_counts_as_direct_convolution():
    model = vcjax.create_model("cnn", widths=(32, 64), num_classes=5, image_size=64)
    assert cost(model).macs == 64**2 * 9 * 3 * 32 + 32**2 * 9 * 32 * 64 + 64 * 5


def test_cost_unused_products_are_not_counted():
    """A ViT also computes the class token's attention weights, which its logits do not depend on."""
    model = vcjax.create_model("vit_tiny_patch16_224", width=12, depth=1, num_classes=5, image_size=32)
    embedding_macs, dense_macs, attention_macs, head_macs = 4 * 768 * 12, 5 * 12 * 12**2, 2 * 5**2 * 12, 12 * 5
    assert cost(model).macs == embedding_macs + dense_macs + attention_macs + head_macs


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in ALWAYS_RECOUNTED else pytest.mark.sweep) for name in vcjax.list_models()],
)
def test_cost_matches_stored_cost(name):
    assert cost(vcjax.create_model(name))._asdict() == STORED_COSTS[name], "Run python -m experiments.count"
