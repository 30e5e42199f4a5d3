"""MSPTF's MAE and MoBY stages, followed by detection training."""

import json
import shutil
from types import SimpleNamespace
from unittest import mock

import chex
import pytest

import vcjax
from experiments.run import main
from tests.fixtures.box_files import TINY_DETECTOR_ARGS, write_detection_dataset
from tests.fixtures.training import capture_stderr
from tests.helpers import ROOT, format_config_flags, read_logged_metric
from vcjax.runs.directory import RunDirectory
from vcjax.train.loop import Trainer

pytestmark = pytest.mark.slow

MODEL_ARGS = TINY_DETECTOR_ARGS | {
    "stages": 1,
    "fusion": "sum",
    "backbone.depths": [1, 0, 0, 0],
    "backbone.width": 4,
    "backbone.heads": 1,
    "vit.depth": 1,
    "vit.width": 24,
}
OVERRIDES = {
    "pretrained": False,
    "image_size": 32,
    "epochs": 1,
    "prefinetune.epochs": 4,
    "prefinetune.learning_rate": 0.01,
    "runtime.log_steps": 1,
    "runtime.figure_images": 0,
    **{f"model_args.{name}": value for name, value in MODEL_ARGS.items()},
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run that is interrupted when its second stage starts, and is then resumed."""
    root = tmp_path_factory.mktemp("stages")
    data = write_detection_dataset(root / "data", "yolo", 8, 2)
    unlabeled_images = shutil.copytree(data / "images", root / "unlabeled")  # includes the two validation images
    arguments = [f"--config={ROOT}/experiments/msptf.py", f"--data={data}", f"--out={root / 'run'}"]
    arguments += ["--model=msptf_tiny", *format_config_flags(OVERRIDES | {"prefinetune.data": unlabeled_images})]
    train, initial_variables = Trainer.train, []

    def interrupt_second_call(self, state, *args):
        initial_variables.append(self._devices.to_host(state.variables))
        if len(initial_variables) == 2:
            raise KeyboardInterrupt
        return train(self, state, *args)

    with mock.patch.object(Trainer, "train", interrupt_second_call):
        with capture_stderr() as stderr:
            assert main(arguments) == 130
        assert main(arguments) == 0
    return SimpleNamespace(
        directory=RunDirectory(root / "run"),
        unlabeled_images=unlabeled_images,
        first_log=stderr.getvalue(),
        initial_variables=initial_variables,
    )


def test_resumed_run_skips_finished_stage(run):
    assert len(run.initial_variables) == 4  # MAE, the interrupted MoBY, MoBY again, and the detector


@pytest.mark.parametrize("method", ["mae", "moby"])
def test_stage_excludes_held_out_images(run, method):
    held_out_digests = {entry.digest for entry in run.directory.read_split()["val"]}
    stage_split = run.directory.get_stage_directory(method).read_split()
    assert "Left out 2 images" in run.first_log
    assert held_out_digests.isdisjoint(entry.digest for entries in stage_split.values() for entry in entries)


@pytest.mark.parametrize(("method", "backbone"), [("mae", "vit"), ("moby", "backbone")])
def test_stage_encoder_initializes_detector_backbone(run, method, backbone):
    expected = vcjax.load_run(run.directory.get_stage_directory(method).path).variables["params"]["encoder"]
    actual = run.initial_variables[-1]["params"][backbone]
    chex.assert_trees_all_equal({name: actual[name] for name in expected}, expected)


def test_mae_stage_reduces_loss(run):
    losses = read_logged_metric(run.directory.get_stage_directory("mae").path, "train", "loss")
    assert losses[-1] < 0.8 * losses[0]


def test_run_info_names_both_stages(run):
    info = json.loads((run.directory.path / "run.json").read_text())
    assert info["initial_weights"] == "scratch, then MoBY and scratch, then MAE"


def test_predict_with_stage_run_raises(run):
    with pytest.raises(vcjax.VcjaxError, match="only prepares a backbone"):
        vcjax.load_run(run.directory.get_stage_directory("mae").path).predict(run.unlabeled_images)
