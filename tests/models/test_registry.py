"""Model specs, registration, and validation of a model's fields."""

import dataclasses
import functools

import flax.linen as nn
import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file

import vcjax
from tests.helpers import sample_normal
from vcjax.layers import Dense
from vcjax.models import CNN, Classifier, HubCheckpoint, ModelSpec, get_model_spec, register_model, registry
from vcjax.models.variables import get_variable_shapes
from vcjax.preprocessing import Preprocessing
from vcjax.report.models import build_model_rows


class PixelClassifier(Classifier):
    """One dense layer on each pixel, followed by pooling and the head."""

    @nn.compact
    def _forward(self, images, train):
        return self._pool_and_classify(Dense(8, name="embed")(images), 0, train)


TOY_SPEC = ModelSpec(
    builder=functools.partial(PixelClassifier, num_classes=10, preprocessing=Preprocessing((1000, 1000))),
    recipe="dsicbam",
    checkpoints={"backbone": HubCheckpoint("acme", "toy.v1", "CC0-1.0")},
    key_map="identity",
)


@pytest.fixture(autouse=True)
def isolated_registry(monkeypatch):
    monkeypatch.setattr(registry, "_MODEL_SPECS", dict(registry._MODEL_SPECS))


def test_register_model_selects_recipe_from_spec_not_name():
    register_model("reid_toy", TOY_SPEC)
    expected = vcjax.recipe("dsicbamnet").override({"model": "reid_toy", "pretrained": True})
    assert vcjax.recipe("reid_toy") == expected


def test_register_model_without_stored_cost_adds_table_row():
    register_model("toy", TOY_SPEC)
    parameter_count = (3 + 1) * 8 + (8 + 1) * 10
    assert ["toy", str(parameter_count), "0.02", "1000x1000", "acme/toy.v1", "CC0-1.0"] in build_model_rows()


def test_register_model_loads_weights_from_its_hub_owner(tmp_path, monkeypatch):
    shapes = {"embed.weight": (8, 3), "embed.bias": (8,), "head.weight": (4, 8), "head.bias": (4,)}
    state_dict = {key: sample_normal(*shape) for key, shape in shapes.items()}
    save_file(state_dict, tmp_path / "model.safetensors")
    hub_files = {("acme/toy.v1", "model.safetensors"): tmp_path / "model.safetensors"}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *request: hub_files[request])
    register_model("toy", TOY_SPEC)

    model, variables = vcjax.load_pretrained("toy")

    assert model.num_classes == 4
    np.testing.assert_array_equal(variables["params"]["embed"]["kernel"], state_dict["embed.weight"].T)


@pytest.mark.parametrize(("name", "message"), [("resnet18", "already registered"), ("toy.v1", "must not contain")])
def test_register_model_invalid_name_raises(name, message):
    with pytest.raises(vcjax.VcjaxError, match=message):
        register_model(name, TOY_SPEC)


def test_recipe_unknown_recipe_id_raises():
    register_model("toy", dataclasses.replace(TOY_SPEC, recipe="simm"))
    with pytest.raises(vcjax.VcjaxError, match=r"recipe='simm'\. Did you mean 'simam'"):
        vcjax.recipe("toy")


@pytest.mark.parametrize(("key_map", "message"), [(None, "No ModelSpec has a key_map"), ("vitt", "Did you mean 'vit'")])
def test_load_pretrained_invalid_key_map_raises(tmp_path, key_map, message):
    save_file({"head.bias": sample_normal(4)}, tmp_path / "model.safetensors")
    register_model("toy", dataclasses.replace(TOY_SPEC, key_map=key_map))
    with pytest.raises(vcjax.VcjaxError, match=message):
        vcjax.load_pretrained("toy", file=tmp_path / "model.safetensors")


def test_get_model_spec_has_checkpoints_for_all_backbones_or_none():
    for name in vcjax.list_models():
        backbone_names = vcjax.create_model(name).backbones or ("backbone",)
        assert tuple(get_model_spec(name).checkpoints) in ((), backbone_names), name


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("resnet5", {}, "Did you mean 'resnet50'"),
        ("indvit", {"cnn_brnch": False}, "Did you mean 'cnn_branch'"),
        ("indvit", {"depth": "deep"}, "cannot take depth='deep'"),
        ("dsicbamnet", {"attention": "icbm"}, "Did you mean 'icbam'"),
        ("dscnet", {"kernel_sizes": (3, 4)}, r"odd numbers; got \[3, 4\]"),
        ("simam_efficientnet_b4", {"simam_lambda": 0, "attention_stages": (1,)}, "must be above 0"),
        ("simam_efficientnet_b4", {"attention_stages": (8,)}, "from 1 to 7"),
        ("reid_multiscale", {"attention_stages": (5,)}, "from 1 to 4"),
        ("alexnet", {"image_size": 32}, "at least 63 pixels"),
        ("densenet121", {"image_size": 28}, "at least 29 pixels"),
        ("convit_tiny", {"local_depth": 12}, "from 0 to 11"),
        ("cswin_tiny", {"heads": 1}, "even number of heads"),
        ("pvt_v2_b0", {"head_width": 64}, "does not divide into 0 heads"),
        ("reid_resnet18", {"backbone": {"num_classes": 3}}, "backbone.num_classes must be 0"),
        ("cascade_rcnn_resnet18", {"stages": 4}, "cannot take stages=4"),
        ("cascade_rcnn_resnet18", {"backbone": {"depts": (1,)}}, "Did you mean 'depths'"),
        ("cascade_rcnn_resnet18", {"backbone": "resnet50"}, "backbone is a submodel"),
        ("cascade_rcnn_resnet18", {"backbone": {"depths": (1, 1)}}, "strides 4, 8, 16 and 32"),
        ("cascade_rcnn_resnet18", {"backbone": CNN()}, "CNN has no feature pyramid"),
    ],
)
def test_create_model_invalid_field_raises(name, fields, message):
    with pytest.raises(vcjax.VcjaxError, match=message):
        get_variable_shapes(vcjax.create_model(name, **fields))
