"""Tests for `python -m experiments.run` without data, which trains IND-ViT on synthetic images."""

import pytest

import vcjax
from experiments.run import main
from tests.fixtures.figures import assert_classifier_figures
from tests.helpers import ROOT, format_config_flags

OVERRIDES = {
    "epochs": 1,
    "image_size": 32,
    "runtime.figure_images": 11,
    "model_args.width": 16,
    "model_args.depth": 2,
    "model_args.heads": 2,
    "model_args.cnn_widths": [16],
}


@pytest.mark.slow
def test_main_without_data_trains_a_demo_with_all_figures(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([f"--config={ROOT / 'experiments' / 'indvit.py'}", *format_config_flags(OVERRIDES)]) == 0
    stdout = capsys.readouterr().out
    assert "This is a demo" in stdout
    assert "indvit.py --data=DATA" in stdout
    run_directory = tmp_path / "runs" / "indvit-demo"
    results = vcjax.load_run(run_directory).results
    assert (results["demo"], results["count"]) == (True, 240)
    assert_classifier_figures(run_directory)
