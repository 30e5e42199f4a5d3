"""Tests that a new task needs only a `Task` subclass and an entry in `TASK_SPECS`."""

import dataclasses

import numpy as np
import pytest

import vcjax
from tests.helpers import read_logged_metric, write_classification_dataset
from vcjax.config.task_specs import TASK_SPECS, TaskSpec
from vcjax.data.augment.images import evaluation_view
from vcjax.tasks.base import LossAux, Task

TASK_ID = "redness"
TOLERANCE = 0.2
CONFIG_OVERRIDES = {
    "task": TASK_ID,
    "image_size": 16,
    "batch_size": 9,
    "epochs": 20,
    "optimizer.learning_rate": 0.02,
    "runtime.log_steps": 1,
    "model_args.widths": [4],
}


class RednessTask(Task):
    """Regresses the mean of an image's red channel, which is about 0.75 for the red class and 0.23 for the others."""

    primary_metric = "accuracy"
    curve_metrics = ("accuracy",)
    usage_hint = "is a regression model."

    @classmethod
    def prepare_labels(cls, dataset, config):
        records = [dataclasses.replace(record, label=0) for record in dataset.records]
        return dataclasses.replace(dataset, records=records, classes=("redness",))  # the model's one output

    def sample_batch_indices(self, records, batch_size, rng):
        return rng.permutation(len(records)).reshape(-1, batch_size)

    def collate(self, examples, indices, step):
        return examples.read_batch(indices)

    def augment(self, batch, key):
        return batch

    def compute_loss(self, variables, batch, key):
        images = evaluation_view(batch["image"], self.model.preprocessing)
        outputs, updates = self.model.apply(
            variables, images, train=True, rngs={"dropout": key}, mutable=["batch_stats"]
        )
        errors = outputs[:, 0] - compute_redness(batch["image"])
        return (errors**2).mean(), LossAux({}, dict(updates))

    def infer(self, variables, batch):
        outputs = self.model.apply(variables, evaluation_view(batch["image"], self.model.preprocessing))
        return {"error": outputs[:, 0] - compute_redness(batch["image"])}

    def compute_metrics(self, outputs, examples):
        return {"count": len(examples), "accuracy": float(np.mean(np.abs(outputs["error"]) < TOLERANCE))}


def compute_redness(pixels):
    return pixels[..., 0].mean((1, 2)) / 255


def make_config(**overrides):
    return vcjax.recipe("cnn").override(CONFIG_OVERRIDES | overrides)


@pytest.fixture(scope="module", autouse=True)
def register_task():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(TASK_SPECS, TASK_ID, TaskSpec(f"{__name__}:RednessTask", unsupported_options=("rerank",)))
        yield


@pytest.fixture(scope="module")
def run_directory(color_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("redness") / "run"
    vcjax.fit(color_dataset, directory, make_config())
    return directory


def test_fit_new_task_learns(run_directory):
    losses, results = read_logged_metric(run_directory, "train", "loss"), vcjax.load_run(run_directory).results
    assert losses[-1] < losses[0] / 10
    assert (results["split"], results["count"], results["accuracy"]) == ("test", 9, 1)


def test_fit_new_task_writes_report(run_directory):
    assert (run_directory / "figures" / "curves.png").exists()
    assert "<b>100.0%</b>accuracy" in (run_directory / "report.html").read_text(encoding="utf-8")


def test_eval_new_task_prints_its_metrics(run_directory, run_cli):
    assert run_cli("eval", run_directory).out.startswith("test: 9 images\n  accuracy  100.00%\n")


def test_evaluate_new_task_scores_other_data(run_directory, tmp_path):
    scores = vcjax.load_run(run_directory).evaluate(write_classification_dataset(tmp_path / "data", 4, seed=1))
    assert (scores["count"], scores["accuracy"]) == (12, 1)


def test_predict_new_task_without_predictions_prints_usage_hint(run_directory, color_dataset, run_cli):
    assert "is a regression model." in run_cli("predict", run_directory, color_dataset, status=1).err


@pytest.fixture
def forbid_opening_data(monkeypatch):
    for module in ("vcjax.api.fit", "vcjax.data.sources.registry"):
        monkeypatch.setattr(f"{module}.open_dataset", lambda data: pytest.fail(f"{data} was opened"))


@pytest.mark.usefixtures("forbid_opening_data")
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"rerank": True}, "rerank=True does not apply to task='redness'"),
        ({"task": "detect"}, "task='detect' requires a detector; got model='cnn'"),
        ({"task": "classify", "augment.mixup": 0.7, "augment.cutmix": 0.7}, "sum must be at most 1"),
    ],
)
def test_fit_invalid_config_raises_before_opening_data(tmp_path, overrides, expected):
    config = make_config(**overrides)
    with pytest.raises(vcjax.VcjaxError, match=expected):
        vcjax.fit(tmp_path / "data", tmp_path / "run", config)
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("forbid_opening_data")
def test_train_command_invalid_config_fails_before_opening_data(tmp_path, run_cli):
    flags = "--model=cnn", f"--config.task={TASK_ID}", "--config.rerank=true"
    output = run_cli("train", tmp_path / "data", "--out", tmp_path / "run", *flags, status=1)
    assert "rerank=True does not apply" in output.err
