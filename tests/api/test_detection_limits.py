"""Tests for a detector's `max_detections` and `proposals`, which a new run derives from its data."""

import jax
import numpy as np
import pytest
from PIL import Image

import vcjax
from experiments import pages
from tests.fixtures.box_files import format_voc_xml, write_file
from tests.fixtures.run_directories import STORED_RUNS
from tests.helpers import make_random_variables
from vcjax.api import initialization
from vcjax.api.training_plan import TrainingPlanner, prepare_dataset
from vcjax.data.records import Box, Record
from vcjax.data.sources.registry import open_dataset
from vcjax.runs.directory import RunDirectory
from vcjax.tasks.detection.task import DetectionTask

MODEL_ARGS = {"pyramid_width": 4, "head_width": 8, "stages": 1, "backbone.depths": [1, 1, 1, 1], "backbone.width": 2}
CONFIG = vcjax.recipe("cascade_rcnn_resnet18").override(
    {"pretrained": False, "image_size": 128} | {f"model_args.{name}": value for name, value in MODEL_ARGS.items()}
)
OBJECTS = [("car", x, y, x + 5, y + 5) for x in range(0, 120, 6) for y in range(0, 120, 6)]


def make_records(box_count):
    return [Record("a.png", None, 0, boxes=(Box(0, 0, 0, 5, 5),) * box_count)]


@pytest.fixture(scope="module")
def crowded_run_directory(tmp_path_factory):
    """A run on images of 400 objects, planned and written but not trained."""
    root = tmp_path_factory.mktemp("crowded")
    for seed, split in enumerate(("train", "val")):
        pixels = np.random.default_rng(seed).integers(0, 256, (128, 128, 3), np.uint8)
        write_file(root / "data" / split / "a.png", Image.fromarray(pixels))
        write_file(root / "data" / split / "a.xml", format_voc_xml(OBJECTS, (128, 128)))
    run_directory = RunDirectory(root / "run")
    with pytest.MonkeyPatch.context() as monkeypatch, run_directory.lock_for_training(CONFIG):
        monkeypatch.setattr(initialization, "init_variables", lambda *_: None)  # saves a compilation
        dataset = prepare_dataset(open_dataset(root / "data"), CONFIG)
        plan = TrainingPlanner(dataset, run_directory, CONFIG).create_plan()
        run_directory.create(plan.info, plan.split)
    return run_directory


def test_detector_crowded_run_returns_a_box_for_each_object(crowded_run_directory):
    model = vcjax.load_run(crowded_run_directory.path).model
    images = np.random.default_rng(0).normal(size=(1, 128, 128, 3)).astype(np.float32)
    detections = jax.jit(model.clone(min_score=0, nms_iou=1).apply)(make_random_variables(model), images)
    assert detections.valid.sum() >= len(OBJECTS)


def test_fit_crowded_run_validates_with_the_derived_limit(crowded_run_directory, monkeypatch):
    def raise_limit(task, *_):
        raise LookupError(task.model.max_detections)

    monkeypatch.setattr("vcjax.api.fit.Trainer", raise_limit)
    with pytest.raises(LookupError, match=f"^{2 * len(OBJECTS)}$"):
        vcjax.fit(crowded_run_directory.path.parent / "data", crowded_run_directory.path, CONFIG)


def test_crowded_run_saved_config_equals_the_command_config(crowded_run_directory):
    assert crowded_run_directory.read_info().config.format_differences(CONFIG) == []


def test_stored_run_without_derived_args_keeps_its_limits():
    model = vcjax.load_run(STORED_RUNS["detect"]).model
    assert (model.max_detections, model.proposals) == (100, 16)


@pytest.mark.parametrize(
    ("box_count", "overrides", "expected"),
    [
        (50, {}, {"max_detections": 100, "proposals": 300}),
        (400, {}, {"max_detections": 800, "proposals": 1600}),
        (400, {"model_args.proposals": 64}, {"max_detections": 800}),
        (400, {"model_args.max_detections": 10}, {"proposals": 300}),
        (5, {"model_args.max_detections": 500}, {"proposals": 1000}),
    ],
)
def test_derive_model_args_box_count_sets_the_unset_limits(box_count, overrides, expected):
    assert DetectionTask.derive_model_args(CONFIG.override(overrides), make_records(box_count)) == expected


def test_paper_tables_crowded_data_keep_their_limits():
    experiment = pages.load_experiment("msptf")
    for key, table in experiment.get_trained_tables().items():
        for dataset_spec in experiment.get_dataset_specs(key):
            for variant in table.select_variants(dataset_spec):
                config = experiment.build_variant_config(variant, dataset_spec.layout, dataset_spec, {})
                model = DetectionTask.build_model(config, ["car"])
                derived = model.clone(**DetectionTask.derive_model_args(config, make_records(400)))
                assert (derived.max_detections, derived.proposals) == (100, model.proposals)
