"""Which checkpoints a run saves, and which one it reports."""

import chex
import pytest

import vcjax
from tests.fixtures.training import assert_variables_equal, fit_without_report
from tests.helpers import make_small_config, write_classification_dataset
from vcjax.train.callbacks import CheckpointCallback
from vcjax.train.loop import Trainer


@pytest.fixture(params=["val", "test"])
def held_out_split(request, tmp_path):
    """The name of the only held-out split of the dataset in `tmp_path / "data"`."""
    write_classification_dataset(tmp_path / "data" / "train", 9)
    write_classification_dataset(tmp_path / "data" / request.param, 3, seed=1)
    return request.param


def test_fit_report_best_keeps_best_epoch_from_before_resume(color_dataset, tmp_path, monkeypatch):
    scores, config = iter([0.2, 0.9, None, 0.5, 0.9]), make_small_config(report="best")

    def return_next_score(self, state, label):
        self._log_metrics("val", self._step, {})
        if (score := next(scores)) is None:
            raise KeyboardInterrupt
        return score

    monkeypatch.setattr(Trainer, "_validate", return_next_score)
    with pytest.raises(KeyboardInterrupt):
        vcjax.fit(color_dataset, tmp_path, config)
    second_epoch_variables = vcjax.load_run(tmp_path, "last").variables

    run = fit_without_report(color_dataset, tmp_path, config)

    assert (run.results["checkpoint"], run.results["step"]) == ("best", 8)
    chex.assert_trees_all_equal(run.variables, second_epoch_variables)
    assert run.evaluate()["confusion"] == run.results["confusion"]
    assert run.evaluate(color_dataset)["seen_in_training"] == 27 + 9


def test_fit_long_checkpoint_interval_saves_only_best_and_last_epochs(
    color_dataset, trained_run, tmp_path, monkeypatch
):
    scores, saved_steps, save = iter([0.5, 0.9, 0.2, 0.3]), [], CheckpointCallback.save

    def record_and_save(self, step, *args):
        saved_steps.append(step)
        save(self, step, *args)

    monkeypatch.setattr(Trainer, "_validate", lambda *_: next(scores))
    monkeypatch.setattr(CheckpointCallback, "save", record_and_save)
    fit_without_report(color_dataset, tmp_path, make_small_config(**{"runtime.checkpoint_seconds": 3600}))
    assert saved_steps == [4, 8, 16]
    assert_variables_equal(tmp_path, trained_run)


@pytest.mark.usefixtures("held_out_split")
def test_fit_report_best_with_one_held_out_split_raises(tmp_path):
    with pytest.raises(vcjax.VcjaxError, match=r"report='?best'? \w+ a val split"):
        vcjax.fit(tmp_path / "data", tmp_path / "run", make_small_config(report="best"))


def test_fit_one_held_out_split_saves_no_best_checkpoint(held_out_split, tmp_path):
    results = fit_without_report(tmp_path / "data", tmp_path / "run", make_small_config()).results
    assert (results["split"], results["count"], results["step"]) == (held_out_split, 9, 16)
    with pytest.raises(vcjax.VcjaxError, match="no best checkpoint"):
        vcjax.load_run(tmp_path / "run", "best").evaluate()
