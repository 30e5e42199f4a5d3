"""Recipes whose task is overridden."""

import pytest

import vcjax
from tests.helpers import ROOT
from vcjax.api.resolve_config import resolve_config
from vcjax.models import Classifier
from vcjax.recipes import msptf
from vcjax.runs.directory import RunDirectory
from vcjax.tasks.registry import create_task

DINOV2 = "vit_small_patch14_dinov2"


@pytest.mark.parametrize("task", ["classify", "reid"])
def test_recipe_every_classifier_supports_both_tasks(task):
    for name in vcjax.list_models():
        if isinstance(model := vcjax.create_model(name), Classifier):
            assert create_task(vcjax.recipe(name).override({"task": task}), "ab", model).model is model


def test_override_task_keeps_supported_settings():
    recipe = vcjax.recipe(DINOV2)
    assert recipe.override({"task": "reid"}) == recipe.model_copy(update={"task": "reid", "probe": False})


def test_override_task_explicit_unsupported_key_raises():
    with pytest.raises(vcjax.VcjaxError, match="probe=True does not apply"):
        create_task(vcjax.recipe(DINOV2).override({"task": "reid", "probe": "true"}), "ab", None)


@pytest.mark.parametrize(
    ("source_changes", "task"),
    [
        ({"epochs": 0}, "reid"),
        ({"augment.mixup": 0.2, "data.balance": 1}, "reid"),
        ({"task": "reid", "probe": False, "rerank": True}, "classify"),
    ],
)
def test_resolve_config_source_run_of_other_task_drops_unsupported_settings(tmp_path, source_changes, task):
    info = RunDirectory(ROOT / "tests" / "stored" / "format1").read_info()
    source_config = vcjax.recipe(DINOV2).override(source_changes)
    RunDirectory(tmp_path).create(info.model_copy(update={"config": source_config}), {})
    config = resolve_config(None, tmp_path / "new", {"task": task}, source_run=tmp_path)
    assert create_task(config, "ab", None).primary_metric == {"reid": "mAP", "classify": "top1"}[task]
    assert config.epochs == vcjax.recipe(DINOV2).epochs


@pytest.mark.parametrize("method", ["mae", "moby"])
def test_prefinetune_config_disables_early_stopping(method):
    """A stage has no test split, which `patience` and `report=best` require."""
    config = msptf.get_paper_config("msptf_tiny").override(
        {"patience": 2, "report": "best", f"prefinetune.{method}": True}
    )
    stage = msptf.get_prefinetune_config(config, method, 100)
    assert (stage.patience, stage.report) == (None, "last")
