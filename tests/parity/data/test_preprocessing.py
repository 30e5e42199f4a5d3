"""Resizing, cropping and normalization against timm's evaluation transforms."""

import dataclasses
import json

import jax
import numpy as np
import pytest
import timm
from safetensors.numpy import save_file

import vcjax
from tests.helpers import make_image
from tests.parity.helpers import to_nchw_tensor
from vcjax.data.augment.images import evaluation_view
from vcjax.data.decode import resize
from vcjax.models import get_model_spec
from vcjax.weights.checkpoint import read_checkpoint

pytestmark = pytest.mark.parity
# These models take the preprocessing of their paper or task instead of their checkpoint's.
CUSTOM_PREPROCESSING_PREFIXES = ("simam_", "reid_", "cascade_rcnn_", "msptf")
PRETRAINED_MODELS = [name for name in vcjax.list_models() if get_model_spec(name).checkpoints]
jitted_evaluation_view = jax.jit(evaluation_view, static_argnums=1)


def assert_preprocessing_matches(preprocessing, timm_transform, image_sizes):
    for image_size in image_sizes:
        image = make_image(0, size=image_size)
        actual = jitted_evaluation_view(resize(image, preprocessing)[None], preprocessing)
        np.testing.assert_allclose(to_nchw_tensor(actual)[0], timm_transform(image), atol=1e-5)


@pytest.mark.parametrize(
    "name", [name for name in PRETRAINED_MODELS if not name.startswith(CUSTOM_PREPROCESSING_PREFIXES)]
)
def test_model_preprocessing_matches_timm(name):
    pretrained_config = dataclasses.asdict(timm.get_pretrained_cfg(get_model_spec(name).checkpoints["backbone"].name))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=pretrained_config))
    image_sizes = [(333, 250), (101, 407), (236, 235), (64, 64)]
    assert_preprocessing_matches(vcjax.create_model(name).preprocessing, transform, image_sizes)


@pytest.mark.parametrize("crop_mode", ["center", "border", "squash"])
@pytest.mark.parametrize(
    ("input_size", "crop_fraction"), [((64, 64), 0.875), ((65, 65), 1.0), ((48, 101), 0.9), ((90, 37), 1.0)]
)
def test_checkpoint_preprocessing_any_crop_mode_matches_timm(tmp_path, input_size, crop_fraction, crop_mode):
    config = {
        "input_size": (3, *input_size),
        "crop_pct": crop_fraction,
        "crop_mode": crop_mode,
        "interpolation": "bicubic",
        "mean": (0.485, 0.456, 0.406),
        "std": (0.229, 0.224, 0.225),
    }
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": config}))
    save_file({}, tmp_path / "model.safetensors")

    preprocessing = read_checkpoint("resnet18", file=tmp_path / "model.safetensors").preprocessing

    image_sizes = np.random.default_rng(0).integers(20, 200, (30, 2))
    assert_preprocessing_matches(preprocessing, timm.data.create_transform(**config), image_sizes)
