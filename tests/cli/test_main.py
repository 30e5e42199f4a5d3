"""Tests for the `vcjax` entry point: help, usage errors, error messages, `eval` and `models`."""

import json
import shutil
import subprocess
import sys

import pytest

import vcjax
from tests.helpers import ROOT, SMALL_CONFIG_OVERRIDES, format_config_flags, write_classification_dataset
from vcjax.cli.main import main

SMALL_MODEL_FLAGS = ("--model=resnet18", *format_config_flags(SMALL_CONFIG_OVERRIDES))


@pytest.fixture
def get_error_message(run_cli):
    """A function that runs a failing command, checks that it prints exactly one error, and returns that line."""

    def run(*args):
        output = run_cli(*args, status=1)
        assert output.out == ""
        assert output.err.count("error:") == 1
        return output.err.splitlines()[-1]

    return run


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "vcjax", "--help"]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "usage: vcjax" in process.stdout
    assert "vcjax.cli.main" in imported_modules
    assert imported_modules.isdisjoint({"jax", "flax", "numpy", "matplotlib"})


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["train", "data", "--out", "run", "--config.epochs", "3"], "write --config.epochs=VALUE"),
        (["eval", "run", "--config.epochs=3"], "--config.epochs=3 applies only to training"),
    ],
)
def test_main_misused_override_is_a_usage_error(capsys, args, expected):
    with pytest.raises(SystemExit, match="2"):
        main(args)
    assert expected in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((*SMALL_MODEL_FLAGS, "--model=resnet17"), "Did you mean 'resnet18'"),
        ((*SMALL_MODEL_FLAGS, "--config.optimizer.warm_up=0.1"), "Did you mean 'optimizer.warmup'"),
        ((*SMALL_MODEL_FLAGS, "--config.accumulate=3"), "must be a multiple"),
        ((*SMALL_MODEL_FLAGS, "--config.model_args.dropout=1.5"), "drop rate"),
        ((*SMALL_MODEL_FLAGS, "--process-id=0"), "missing --coordinator and --num-processes"),
        (("--model=indvit_tiny", "--image-size=8"), "at least 16 pixels"),
        (("--model=cnn", "--config.pretrained=true"), "no pretrained weights for cnn"),
    ],
    ids=["model", "key", "accumulate", "dropout", "process_id", "image_size", "pretrained"],
)
def test_train_invalid_flag_prints_one_error(color_dataset, tmp_path, get_error_message, flags, expected):
    assert expected in get_error_message("train", color_dataset, "--out", tmp_path / "run", *flags)
    assert not (tmp_path / "run" / "run.json").exists()


def test_train_missing_data_prints_one_error(tmp_path, get_error_message):
    assert "no file or directory" in get_error_message("train", tmp_path / "missing", "--out", tmp_path / "run")
    assert not (tmp_path / "run" / "run.json").exists()


def test_train_one_class_prints_one_error(tmp_path, get_error_message):
    data = write_classification_dataset(tmp_path / "data", 3, classes=("red",))
    assert "only one class" in get_error_message("train", data, "--out", tmp_path / "run")
    assert not (tmp_path / "run" / "run.json").exists()


def test_eval_directory_without_run_prints_one_error(tmp_path, get_error_message):
    assert "not a run directory" in get_error_message("eval", tmp_path)


def test_eval_newer_format_version_prints_one_error(tmp_path, get_error_message):
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    assert "newer vcjax" in get_error_message("eval", tmp_path)


def test_eval_corrupt_checkpoint_prints_one_error(trained_run, tmp_path, get_error_message):
    run_directory = shutil.copytree(trained_run, tmp_path / "run")
    for path in (run_directory / "checkpoints" / "last").rglob("d/*"):
        path.write_bytes(b"")
    assert "Cannot read the checkpoint" in get_error_message("eval", run_directory)


def test_eval_unknown_class_prints_one_error(trained_run, tmp_path, get_error_message):
    data = write_classification_dataset(tmp_path / "data", 1, classes=("tram", "red"))
    assert "does not know: tram" in get_error_message("eval", trained_run, data)


def test_predict_image_as_output_prints_one_error(trained_run, color_dataset, get_error_message):
    image_path = color_dataset / "red" / "00.png"
    assert "must name a .csv" in get_error_message("predict", trained_run, color_dataset, "--out", image_path)


def test_predict_directory_without_images_prints_one_error(trained_run, get_error_message):
    assert "no images in" in get_error_message("predict", trained_run, trained_run / "tensorboard")


def test_predict_classifier_with_min_score_prints_one_error(trained_run, color_dataset, get_error_message):
    assert "require a detector" in get_error_message("predict", trained_run, color_dataset, "--min-score=0.5")


def test_eval_moved_run_reproduces_its_results(trained_run, tmp_path, run_cli, monkeypatch):
    shutil.copytree(trained_run, tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    actual, expected = json.loads(run_cli("eval", "moved", "--json").out), vcjax.load_run(trained_run).results
    for key in ("split", "count", "top1", "mean_recall", "confusion"):
        assert actual[key] == expected[key]
    assert "test: 9 images" in run_cli("eval", "moved").out


def test_models_lists_every_registered_model(run_cli):
    _, *lines = run_cli("models").out.splitlines()
    cells_by_name = {name: cells for name, *cells in map(str.split, lines)}
    assert list(cells_by_name) == vcjax.list_models()
    assert cells_by_name["resnet50"] == ["25,557,032", "4.09", "224x224", "timm/resnet50.a1_in1k", "Apache-2.0"]
    assert cells_by_name["cswin_tiny"][-2:] == ["none", "-"]
