"""Initializing a run from another run's weights, as `vcjax train --from` does."""

import json
import shutil
from types import SimpleNamespace

import chex
import numpy as np
import pytest

import vcjax
from tests.fixtures.box_files import write_detection_dataset
from tests.fixtures.training import skip_report
from tests.helpers import ROOT, write_classification_dataset
from vcjax.api.initialization import initialize_model
from vcjax.api.resolve_config import resolve_config
from vcjax.api.training_plan import prepare_dataset
from vcjax.cli.main import main
from vcjax.data.sources.registry import open_dataset
from vcjax.runs.directory import RunDirectory


@pytest.fixture(scope="module")
def new_dataset(color_dataset, tmp_path_factory):
    """`color_dataset`, with its first class, `blue`, replaced by new images of the class `azure`."""
    directory = shutil.copytree(color_dataset, tmp_path_factory.mktemp("new_classes") / "data")
    shutil.rmtree(directory / "blue")
    return write_classification_dataset(directory, 15, seed=5, classes=("azure",))


@pytest.fixture(scope="module")
def derived_run(new_dataset, trained_run, tmp_path_factory):
    """A run on `new_dataset` that started from a copy of `trained_run`. The copy has since been deleted."""
    root = tmp_path_factory.mktemp("derived")
    source_run = shutil.copytree(trained_run, root / "source")
    arguments = ["train", new_dataset, "--out", root / "run", "--from", source_run, "--config.data.split_seed=3"]
    with skip_report():
        assert main(list(map(str, arguments))) == 0
    shutil.rmtree(source_run)
    return SimpleNamespace(directory=root / "run", arguments=arguments)


def test_initialize_model_from_run_keeps_statistics_and_retained_classes(new_dataset, trained_run, tmp_path):
    dataset, source = open_dataset(new_dataset), vcjax.load_run(trained_run).variables
    _, variables = initialize_model(resolve_config(dataset, tmp_path, {}, trained_run), dataset)
    chex.assert_trees_all_equal(variables["batch_stats"], source["batch_stats"])
    kernel, source_kernel = variables["params"]["head"]["kernel"], source["params"]["head"]["kernel"]
    np.testing.assert_array_equal(kernel[:, 1:], source_kernel[:, 1:])
    assert not np.array_equal(kernel[:, 0], source_kernel[:, 0])


def test_initialize_model_from_detector_keeps_background_and_retained_classes(tmp_path):
    source_directory, classes = ROOT / "tests" / "stored" / "format1-detect", ("red", "blue")
    dataset = open_dataset(write_detection_dataset(tmp_path / "data", "voc", 8, 4))
    config = resolve_config(dataset, tmp_path / "run", {"data.classes": classes}, source_directory)

    _, variables = initialize_model(config, prepare_dataset(dataset, config))

    source_run = vcjax.load_run(source_directory)
    head, source_head = variables["params"]["heads_0"], source_run.variables["params"]["heads_0"]
    indices = [source_run.classes.index(name) for name in classes]
    np.testing.assert_array_equal(head["scores"]["kernel"], source_head["scores"]["kernel"][:, [*indices, -1]])
    expected_offsets = source_head["offsets"]["bias"].reshape(-1, 4)[indices]
    np.testing.assert_array_equal(head["offsets"]["bias"].reshape(-1, 4), expected_offsets)


def test_train_from_run_holds_out_no_source_training_image(derived_run, trained_run):
    source_digests = {entry.digest for entry in RunDirectory(trained_run).read_split()["train"]}
    split = RunDirectory(derived_run.directory).read_split()
    assert source_digests.isdisjoint(entry.digest for entry in split["val"] + split["test"])


def test_train_from_deleted_run_prints_finished_results_for_new_classes(derived_run, run_cli):
    stdout, stderr = run_cli(*derived_run.arguments, "--json")
    assert "has finished" in stderr
    assert json.loads(stdout)["per_class"].keys() == {"azure", "green", "red"}


def test_evaluate_derived_run_excludes_source_training_images(derived_run, color_dataset, tmp_path):
    shutil.copytree(color_dataset / "blue", tmp_path / "azure")
    assert vcjax.load_run(derived_run.directory).evaluate(tmp_path)["seen_in_training"] == 9


@pytest.mark.parametrize(
    ("flag", "message"), [("--model=cnn", "cannot start from it"), ("--config.model_args.width=4", "do not match")]
)
def test_train_from_run_with_other_architecture_exits_with_error(
    new_dataset, trained_run, tmp_path, run_cli, flag, message
):
    assert message in run_cli("train", new_dataset, "--out", tmp_path, "--from", trained_run, flag, status=1).err
