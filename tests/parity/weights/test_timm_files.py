"""Loading timm's state dicts, with random weights, from safetensors files."""

import functools
import math

import jax
import pytest
import timm
import torch
from flax import traverse_util

from tests.fixtures.box_files import TINY_DETECTOR_ARGS
from tests.helpers import compute_relative_error, sample_normal
from tests.parity.helpers import (
    REPRESENTATIVE_TIMM_MODELS,
    assert_logits_match,
    create_perturbed_torch_model,
    list_timm_models,
    load_via_safetensors,
    to_nchw_tensor,
)
from tests.parity.small_models import PVT_ARGS, SMALL_MODELS, create_small_timm_model

pytestmark = pytest.mark.parity
IMAGES = sample_normal(2, 64, 96, 3)


@pytest.mark.full_size
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in REPRESENTATIVE_TIMM_MODELS else pytest.mark.sweep)
        for name in list_timm_models()
    ],
)
def test_load_pretrained_timm_file_logits_match_timm(name, tmp_path):
    torch_model = create_perturbed_torch_model(timm.create_model, name, num_classes=11)
    image_size = (
        (96, 224) if name.startswith("vgg") else None
    )  # At the default size, its adaptive pool is the identity.
    assert_logits_match(*load_via_safetensors(name, torch_model.state_dict(), tmp_path), torch_model, image_size)


@pytest.mark.parametrize(
    ("name", "torch_key", "param_path", "prefix_token_count"),
    [
        ("convit_tiny", "pos_embed", "pos_embed", 0),
        ("crossvit_tiny_240", "pos_embed_0", "small_embed/pos_embed", 1),
        ("visformer_tiny", "pos_embed1", "pos_embed1", 0),
    ],
)
def test_load_pretrained_new_image_size_resamples_position_embeddings_like_timm(
    name, torch_key, param_path, prefix_token_count, tmp_path
):
    state_dict = create_small_timm_model(name).state_dict()
    fields = SMALL_MODELS[name].vcjax_args | {"image_size": 96, "num_classes": 3}
    _, variables = load_via_safetensors(name, state_dict, tmp_path, **fields)
    actual = traverse_util.flatten_dict(variables["params"], sep="/")[param_path]

    stored = state_dict[torch_key]
    if stored.ndim == 4:
        stored = stored.flatten(2).mT
    grid_side = math.isqrt(actual.size // actual.shape[-1] - prefix_token_count)
    expected = timm.layers.resample_abs_pos_embed(stored, (grid_side, grid_side), num_prefix_tokens=prefix_token_count)

    assert expected.shape != stored.shape
    assert compute_relative_error(actual.reshape(expected.shape), expected) < 1e-5


@pytest.fixture(scope="module")
def timm_backbone():
    """The state dict of a small PVTv2, and its stages' feature maps for `IMAGES`."""
    torch_model = create_small_timm_model("pvt_v2_b2_li").eval()
    with torch.no_grad():
        feature_maps = torch_model.forward_intermediates(to_nchw_tensor(IMAGES), intermediates_only=True)
    return torch_model.state_dict(), feature_maps


def compute_features(model, variables):
    return jax.jit(functools.partial(model.apply, method="features"))(variables, IMAGES)


def test_load_pretrained_backbone_file_initializes_reid_model(timm_backbone, tmp_path):
    state_dict, feature_maps = timm_backbone
    model, variables = load_via_safetensors("reid_pvt_v2_b2_li", state_dict, tmp_path, backbone=PVT_ARGS, num_classes=3)

    features = compute_features(model, variables)

    assert compute_relative_error(features["pooled"], feature_maps[-1].mean((2, 3))) < 1e-4
    assert features["logits"].shape == (2, 3)


def test_load_pretrained_backbone_file_initializes_detector(timm_backbone, tmp_path):
    state_dict, feature_maps = timm_backbone
    fields = TINY_DETECTOR_ARGS | {"backbone": PVT_ARGS, "stages": 1, "head": "dense", "image_size": 64}
    model, variables = load_via_safetensors("cascade_rcnn_pvt_v2_b2_li", state_dict, tmp_path, **fields)

    features = compute_features(model, variables)

    for stage, expected in enumerate(feature_maps, 1):
        assert compute_relative_error(to_nchw_tensor(features[f"stage{stage}"]), expected) < 1e-4
