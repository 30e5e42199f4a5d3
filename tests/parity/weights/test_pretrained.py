"""Checkpoints from the Hugging Face hub against timm's pretrained models."""

import functools

import jax
import numpy as np
import pytest
import timm
import torch

import vcjax
from tests.helpers import compute_relative_error, sample_normal
from tests.parity.helpers import assert_logits_match, to_nchw_tensor
from vcjax.models import get_model_spec

pytestmark = pytest.mark.parity
SWIN_TINY = "swin_tiny_patch4_window7_224.ms_in1k"
VIT_SMALL = "vit_small_patch16_224.augreg_in21k_ft_in1k"
VIT_TINY = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
full_size_case = functools.partial(pytest.param, marks=pytest.mark.full_size)


@pytest.mark.parametrize(
    ("name", "image_size"),
    [
        ("efficientnet_b0.ra_in1k", (101, 150)),
        ("mobilenetv2_100.ra_in1k", 224),
        ("resnet18.a1_in1k", 224),
        (VIT_SMALL, (100, 300)),
        full_size_case("deit_small_patch16_224.fb_in1k", 224),
        full_size_case("efficientnet_b4.ra2_in1k", 320),
        full_size_case("resnet50.a1_in1k", 224),
        full_size_case(SWIN_TINY, 224),
        full_size_case(SWIN_TINY, (236, 300)),
        full_size_case(VIT_SMALL, 224),
        full_size_case(VIT_SMALL, 112),
    ],
    ids=str,
)
def test_load_pretrained_logits_match_timm(name, image_size):
    timm_args = {"img_size": image_size} if "patch" in name else {}
    torch_model = timm.create_model(name, pretrained=True, **timm_args)
    assert_logits_match(*vcjax.load_pretrained(name, image_size=image_size), torch_model)


def test_load_pretrained_dinov2_embedding_matches_timm():
    model, variables = vcjax.load_pretrained("vit_small_patch14_dinov2", image_size=224)
    torch_model = timm.create_model("vit_small_patch14_dinov2", pretrained=True, img_size=224).eval()
    images = sample_normal(2, 224, 224, 3)

    actual = jax.jit(lambda *args: model.apply(*args, method="features")["embedding"])(variables, images)
    with torch.no_grad():
        expected = torch_model.forward_features(to_nchw_tensor(images))[:, 0]

    assert compute_relative_error(actual, expected) < 1e-4


@pytest.fixture(scope="module")
def pretrained_msptf():
    return vcjax.load_pretrained("msptf_tiny", num_classes=4, head_width=8, stages=1)


def compute_checksums(tensors):
    """Return the L1 norms of `tensors`, which do not depend on the order of their axes."""
    return {round(np.abs(np.asarray(tensor, np.float64)).sum(), 3) for tensor in tensors}


@pytest.mark.parametrize(("backbone_name", "checkpoint"), [("backbone", SWIN_TINY), ("vit", VIT_TINY)])
def test_load_pretrained_msptf_contains_each_checkpoint(pretrained_msptf, backbone_name, checkpoint):
    _, variables = pretrained_msptf
    actual = compute_checksums(jax.tree.leaves(variables["params"][backbone_name]))
    expected = compute_checksums(timm.create_model(checkpoint, pretrained=True, num_classes=0).state_dict().values())
    assert expected <= actual


def test_load_pretrained_msptf_keeps_each_normalization(pretrained_msptf):
    model, variables = pretrained_msptf
    assert model.preprocessing.std == (0.229, 0.224, 0.225)
    assert variables["batch_stats"]["vit_std"].tolist() == [0.5] * 3


def test_default_checkpoint_licenses_match_timm():
    for checkpoint in {entry for name in vcjax.list_models() for entry in get_model_spec(name).checkpoints.values()}:
        assert checkpoint.license.lower() == timm.get_pretrained_cfg(checkpoint.name).license, checkpoint
