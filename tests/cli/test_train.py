"""Tests for the output of `vcjax train`."""

import json

from tests.fixtures.figures import assert_classifier_figures
from tests.helpers import (
    SMALL_CONFIG_OVERRIDES,
    format_config_flags,
    start_cli,
    wait_for_exit,
    write_classification_dataset,
)

# Invalid Matplotlib math text, a hidden legend label with Rich markup, and characters that the default font lacks.
SPECIAL_CLASS_NAMES = ("$\\oops$", "_[bold]", "货车")


def test_train_special_class_names_appear_in_table_with_all_figures(tmp_path, run_cli):
    data = write_classification_dataset(tmp_path / "data", 15, classes=SPECIAL_CLASS_NAMES)
    flags = format_config_flags(SMALL_CONFIG_OVERRIDES | {"runtime.figure_images": 11})
    output = run_cli("train", data, "--out", tmp_path / "run", "--model=resnet18", *flags)
    assert all(name in output.out for name in SPECIAL_CLASS_NAMES)
    assert_classifier_figures(tmp_path / "run")


def test_train_json_flag_prints_only_json_to_stdout(trained_run, color_dataset):
    flags = "--model=resnet18", "--json", *format_config_flags(SMALL_CONFIG_OVERRIDES)
    stdout, stderr = wait_for_exit(start_cli("train", color_dataset, "--out", trained_run, *flags))
    assert json.loads(stdout)["count"] == 9
    assert "Devices" in stderr
