"""The training loop, through `vcjax.fit`."""

import json
from types import SimpleNamespace

import chex
import jax
import numpy as np
import pytest

import vcjax
from tests.fixtures.training import assert_variables_equal, capture_stderr, fit_without_report, list_checkpoints
from tests.helpers import SMALL_INDVIT_ARGS, make_small_config, read_logged_metric
from vcjax.api.initialization import initialize_model
from vcjax.data.sources.registry import open_dataset
from vcjax.tasks.classification.task import ClassificationTask
from vcjax.train.loop import Trainer

SCRATCH_OVERRIDES = {"pretrained": False, "image_size": 32, "batch_size": 8, "runtime.figure_images": 0}
ALL_FEATURES_OVERRIDES = {
    "probe": True,
    "patience": 2,
    "epochs": 9,
    "data.balance": 1,
    "augment.mixup": 0.3,
    "augment.cutmix": 0.3,
    "optimizer.ema": 0.9,
    "optimizer.layer_decay": 0.8,
    "optimizer.frozen": 1,
}
ALL_FEATURES_CONFIG = make_small_config(**ALL_FEATURES_OVERRIDES)


@pytest.fixture(scope="module")
def streamed_run(color_dataset, trained_run, tmp_path_factory):
    """A repetition of `trained_run` without the image cache."""
    directory = tmp_path_factory.mktemp("streamed")
    with pytest.MonkeyPatch.context() as patch, capture_stderr() as stderr:
        patch.setenv("VCJAX_CACHE", str(directory / "cache"))
        fit_without_report(color_dataset, directory / "run", make_small_config(**{"runtime.cache_gb": 0}))
    return SimpleNamespace(directory=directory / "run", log=stderr.getvalue())


@pytest.fixture(scope="module")
def all_features_run(color_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("all_features")
    with capture_stderr() as stderr:
        run = fit_without_report(color_dataset, directory, ALL_FEATURES_CONFIG)
    return SimpleNamespace(directory=directory, log=stderr.getvalue(), results=run.results, variables=run.variables)


def test_fit_separable_classes_reaches_full_accuracy(trained_run):
    losses, results = read_logged_metric(trained_run, "train", "loss"), vcjax.load_run(trained_run).results
    assert len(losses) == 4 * 4
    assert losses[-1] < 0.6 * losses[0]
    assert (results["split"], results["count"], results["step"], results["top1"]) == ("test", 9, 16, 1)


@pytest.mark.parametrize("figure", ["curves", "confusion"])
def test_fit_classification_writes_figure(trained_run, figure):
    assert (trained_run / "figures" / f"{figure}.png").read_bytes().startswith(b"\x89PNG")


def test_fit_random_split_is_saved(trained_run):
    split = json.loads((trained_run / "split.json").read_text())
    assert {name: len(rows) for name, rows in split.items()} == {"train": 27, "val": 9, "test": 9}


@pytest.mark.parametrize(
    "message", ["Devices: 1 x cpu", "XLA is compiling the training step", "XLA is compiling the inference step"]
)
def test_fit_logs_devices_and_each_trace_once(streamed_run, message):
    assert streamed_run.log.count(message) == 1


def test_fit_streamed_images_match_cached_images(streamed_run, trained_run):
    assert "streamed" in streamed_run.log
    assert_variables_equal(streamed_run.directory, trained_run)


@pytest.mark.parametrize("steps_per_dispatch", [1, 3])
def test_fit_non_finite_loss_raises_and_keeps_last_finite_checkpoint(
    color_dataset, tmp_path, monkeypatch, steps_per_dispatch
):
    collate, augment = ClassificationTask.collate, ClassificationTask.augment

    def collate_with_nan_factor_in_second_epoch(self, examples, indices, step):
        factor = np.full((len(indices), 1, 1, 1), np.nan if step.seed[1] >= 4 else 1, np.float32)
        return collate(self, examples, indices, step) | {"factor": factor}

    def augment_and_apply_factor(self, batch, key):
        batch = augment(self, batch, key)
        return batch | {"image": batch["image"] * batch["factor"]}

    monkeypatch.setattr(ClassificationTask, "collate", collate_with_nan_factor_in_second_epoch)
    monkeypatch.setattr(ClassificationTask, "augment", augment_and_apply_factor)
    with pytest.raises(vcjax.VcjaxError, match="The loss is nan at step 5"):
        vcjax.fit(color_dataset, tmp_path, make_small_config(**{"runtime.steps_per_dispatch": steps_per_dispatch}))
    assert list_checkpoints(tmp_path) == ["4"]
    chex.assert_tree_all_finite(vcjax.load_run(tmp_path).variables)


def test_fit_gradient_accumulation_matches_full_batch(color_dataset, tmp_path):
    overrides = {
        "epochs": 2,
        "augment.random_crop": False,
        "augment.flip": 0,
        "model_args.depth": 1,
        "model_args.width": 12,
        "optimizer.name": "sgd",
        "optimizer.learning_rate": 0.01,
        "runtime.log_steps": 1,
    }
    config = vcjax.recipe("vit_tiny_patch16_224").override(SCRATCH_OVERRIDES | overrides)
    expected = fit_without_report(color_dataset, tmp_path / "expected", config)
    actual = fit_without_report(color_dataset, tmp_path / "actual", config.override({"accumulate": 4}))
    chex.assert_trees_all_close(actual.variables, expected.variables, atol=2e-6)
    for name in ("loss", "learning_rate"):
        actual_values = read_logged_metric(tmp_path / "actual", "train", name)
        np.testing.assert_allclose(actual_values, read_logged_metric(tmp_path / "expected", "train", name), rtol=1e-5)


@pytest.mark.slow
def test_fit_indvit_in_bfloat16_learns_with_float32_weights(color_dataset, tmp_path):
    model_args = SMALL_INDVIT_ARGS | {"depth": 2, "cnn_widths": (16, 16)}
    overrides = {"epochs": 6, "precision": "bfloat16", "optimizer.learning_rate": 3e-3}
    overrides |= {f"model_args.{name}": value for name, value in model_args.items()}
    config = vcjax.recipe("indvit_tiny").override(SCRATCH_OVERRIDES | overrides)
    run = fit_without_report(color_dataset, tmp_path, config)
    assert run.results["top1"] == 1
    assert read_logged_metric(tmp_path, "train", "contrastive")[-1] > 0
    assert {leaf.dtype for leaf in jax.tree.leaves(run.variables)} == {np.dtype("float32")}


def test_fit_early_stopping_ends_two_epochs_after_best(all_features_run):
    scores = read_logged_metric(all_features_run.directory, "val", "top1")
    assert "Stopping early" in all_features_run.log
    assert len(scores) == np.argmax(scores) + 3
    assert (all_features_run.results["top1"], all_features_run.results["step"]) == (1, 4 * len(scores))


def test_fit_frozen_layer_keeps_initial_parameters(color_dataset, all_features_run):
    _, initial_variables = initialize_model(ALL_FEATURES_CONFIG, open_dataset(color_dataset))
    actual = all_features_run.variables["params"]["stem"]
    chex.assert_trees_all_close(actual, initial_variables["params"]["stem"], rtol=1e-6)


def test_fit_all_features_resumes_exactly(color_dataset, all_features_run, tmp_path, monkeypatch):
    def interrupt_after_first_epoch(self):
        if self._step:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_should_stop_early", interrupt_after_first_epoch)
        vcjax.fit(color_dataset, tmp_path, ALL_FEATURES_CONFIG)
    fit_without_report(color_dataset, tmp_path, ALL_FEATURES_CONFIG)
    assert_variables_equal(tmp_path, all_features_run.directory)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"augment.mixup": 0.6, "augment.cutmix": 0.6}, "sum must be at most 1"),
        ({"augment.mixup": 0.5, "loss.contrastive": 1}, r"require loss\.contrastive=0"),
        ({"patience": 1, "data.fractions": (0.8, 0.2, 0)}, "patience.* a val split"),
        ({"optimizer.frozen": 3}, r"optimizer\.frozen must be less than"),
    ],
)
def test_fit_incompatible_settings_raise(color_dataset, tmp_path, changes, message):
    with pytest.raises(vcjax.VcjaxError, match=message):
        vcjax.fit(color_dataset, tmp_path, make_small_config(**changes))
