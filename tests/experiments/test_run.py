"""`python -m experiments.run` without `--table`, and its usage errors."""

import json

import pytest

import vcjax
from experiments.run import main
from tests.helpers import ROOT, format_config_flags
from vcjax.data.augment import denoise
from vcjax.data.sources.registry import generate_demo_dataset
from vcjax.files import read_json

SMALL_MODEL_ARGS = {
    "simam": {"model_args.depth": 0.1, "model_args.width": 0.1},
    "dsicbam": {"model_args.widths": (8, 16)},
}


def compute_test_accuracy(run_directory):
    """Return the fraction of the demo's test images that `Run.predict` classifies correctly."""
    dataset = generate_demo_dataset()
    test_names = {name for name, *_ in read_json(run_directory / "split.json")["test"]}
    records = [record for record in dataset.records if record.name in test_names]
    image_directory = run_directory.with_name("images")
    image_directory.mkdir()
    for index, record in enumerate(records):
        record.image_source.open().save(image_directory / f"{index:04d}.bmp")
    predictions = vcjax.load_run(run_directory).predict(image_directory)
    pairs = zip(predictions, records, strict=True)
    return sum(prediction["label"] == dataset.classes[record.label] for prediction, record in pairs) / len(records)


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL_MODEL_ARGS)
def test_experiment_without_data_reports_demo_accuracy(name, tmp_path, capsys, monkeypatch, isolated_cache):
    # Denoising every demo image would take most of the time; tests/api/test_denoising.py covers the real function.
    monkeypatch.setattr(denoise, "non_local_means", lambda image: image)
    overrides = {"epochs": 1, "image_size": 16, "runtime.figure_images": 0} | SMALL_MODEL_ARGS[name]
    paths = (f"--config={ROOT / 'experiments' / name}.py", f"--out={tmp_path / 'run'}")
    assert main([*paths, "--json", *format_config_flags(overrides)]) == 0
    actual = json.loads(capsys.readouterr().out)
    assert actual["demo"]
    assert actual["count"] == 240
    assert actual["time"]["seconds"] > 0
    assert actual["top1"] == pytest.approx(compute_test_accuracy(tmp_path / "run"))


@pytest.mark.parametrize(
    ("argument", "expected_message"),
    [
        ("--seeds=0", "--seeds must be at least 1; got 0"),
        ("--seeds=2", "--seeds=2 requires --table"),
        ("--twin", "--subset, --twin and --missing require --table"),
    ],
)
def test_main_conflicting_options_exit_with_usage_error(capsys, argument, expected_message):
    with pytest.raises(SystemExit):
        main(["--config=unused.py", argument])
    assert expected_message in capsys.readouterr().err
