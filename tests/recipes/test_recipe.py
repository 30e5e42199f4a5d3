"""The recipe that each built-in model gets."""

import pytest

import vcjax
from vcjax.models import Detector

# The hub has no checkpoint for these models, or for a model that has one of them as its backbone.
UNPRETRAINED_MODELS = ("alexnet", "cnn", "dscnet", "dsicbamnet")
UNPRETRAINED_FAMILIES = ("cswin", "uniformer")
LIGHT_DETECTORS = ("cascade_rcnn_resnet18", "msptf_tiny")


def test_recipe_every_model_uses_available_weights():
    for name in vcjax.list_models():
        has_weights = name not in UNPRETRAINED_MODELS and not any(family in name for family in UNPRETRAINED_FAMILIES)
        config = vcjax.recipe(name)
        assert (config.model, config.pretrained) == (name, has_weights)


def test_recipe_every_model_has_task_of_its_name():
    tasks_by_prefix = {"reid": "reid", "cascade": "detect", "msptf": "detect"}
    for name in vcjax.list_models():
        assert vcjax.recipe(name).task == tasks_by_prefix.get(name.split("_")[0], "classify"), name


def test_recipe_detector_schedule_matches_its_head():
    for name in vcjax.list_models():
        if isinstance(model := vcjax.create_model(name), Detector):
            expected = ("dense", 128, "one_cycle") if name in LIGHT_DETECTORS else ("conv", 512, "step")
            assert (model.head, model.rois, vcjax.recipe(name).optimizer.schedule) == expected, name


def test_recipe_unknown_model_raises():
    with pytest.raises(vcjax.VcjaxError, match="no model called 'swin_huge'"):
        vcjax.recipe("swin_huge")
