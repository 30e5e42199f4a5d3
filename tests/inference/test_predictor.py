"""Tests for `Predictor`, on the stored run of each task."""

import functools
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import vcjax
from tests.fixtures.box_files import make_annotated_image
from tests.fixtures.run_directories import STORED_RUNS
from vcjax.api.run import Run
from vcjax.data.records import BOX_COLUMNS
from vcjax.inference.predictor import Predictor
from vcjax.tasks.predictions import Classification, Detections, Embedding

BATCH_SIZE = 4
IMAGE_SIZES = [(80, 48), (160, 96), (50, 120), (33, 31), (200, 60)]
IMAGES = [make_annotated_image(seed)[0].resize(size) for seed, size in enumerate(IMAGE_SIZES)]
INPUTS = {"pil": IMAGES, "arrays": [np.asarray(image) for image in IMAGES]}


class TracedPredictor(NamedTuple):
    run: Run
    predictor: Predictor
    traced_shapes: list


@functools.cache
def get_predictor(task_id):
    """Return the predictor that all tests of a task use, with the input shape of every trace of its model."""
    run, traced_shapes = vcjax.load_run(STORED_RUNS[task_id], batch_size=BATCH_SIZE), []
    infer = run.task_class.infer

    def record_trace(task, variables, batch, **options):
        traced_shapes.append(batch["image"].shape)
        return infer(task, variables, batch, **options)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(run.task_class, "infer", record_trace)
        predictor = run.create_predictor(batch_size=BATCH_SIZE)
    return TracedPredictor(run, predictor, traced_shapes)


@pytest.fixture(scope="module")
def image_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    paths = [directory / f"{index}.png" for index in range(len(IMAGES))]
    for image, path in zip(IMAGES, paths, strict=True):
        image.save(path)
    return paths


@pytest.mark.parametrize("input_type", INPUTS)
def test_predict_classifier_matches_image_files(image_paths, input_type):
    run, predictor, _ = get_predictor("classify")
    actual, expected = predictor.predict(INPUTS[input_type]), run.predict(image_paths)
    assert all(isinstance(prediction, Classification) for prediction in actual)
    assert [predictor.classes[prediction.label] for prediction in actual] == [row["label"] for row in expected]
    assert [prediction.score for prediction in actual] == [row["score"] for row in expected]
    assert len({prediction.score for prediction in actual}) == len(IMAGES)


@pytest.mark.parametrize("input_type", INPUTS)
def test_predict_reid_matches_image_files(image_paths, input_type):
    run, predictor, _ = get_predictor("reid")
    actual, expected = predictor.predict(INPUTS[input_type]), run.embed(image_paths)
    assert all(isinstance(prediction, Embedding) for prediction in actual)
    np.testing.assert_array_equal([prediction.vector for prediction in actual], expected)
    assert len(np.unique(expected, axis=0)) == len(IMAGES)


@pytest.mark.parametrize("input_type", INPUTS)
def test_predict_detector_matches_image_files(image_paths, input_type):
    run, predictor, _ = get_predictor("detect")
    for actual, expected in zip(predictor.predict(INPUTS[input_type]), run.detect(image_paths), strict=True):
        rows = expected["objects"]
        assert isinstance(actual, Detections)
        assert rows
        assert [predictor.classes[label] for label in actual.labels] == [row["label"] for row in rows]
        assert actual.scores.tolist() == [row["score"] for row in rows]
        assert actual.boxes.tolist() == [[row[column] for column in BOX_COLUMNS] for row in rows]


def test_predict_stacked_array_matches_sequence():
    predictor = get_predictor("classify").predictor
    frames = [np.asarray(image.resize((64, 40))) for image in IMAGES]
    assert predictor.predict(np.stack(frames)) == predictor.predict(frames)


@pytest.mark.parametrize("images", [[], np.zeros((0, 8, 8, 3), np.uint8)], ids=["list", "array"])
def test_predict_no_images_returns_empty_list(images):
    assert get_predictor("classify").predictor.predict(images) == []


@pytest.mark.parametrize("task_id", STORED_RUNS)
def test_predict_varying_calls_trace_the_model_once(task_id):
    run, predictor, traced_shapes = get_predictor(task_id)
    min_scores = [None, 0, 0.5, 1] if run.task_class.uses_boxes else [None] * 4
    for images, min_score in zip([IMAGES[:1], IMAGES[2:], IMAGES[1:], 2 * IMAGES], min_scores, strict=True):
        assert len(predictor.predict(images, min_score)) == len(images)
    assert traced_shapes == [(BATCH_SIZE, *run.model.preprocessing.decoded_size, 3)]


def test_predict_min_score_below_or_above_model_default_equals_filtering():
    unfiltered = get_predictor("detect").predictor.predict(IMAGES, min_score=0)
    scores = np.unique(np.concatenate([detections.scores for detections in unfiltered]))
    # The thresholds equal actual scores, because `min_score` is inclusive.
    lower, default, higher = np.quantile(scores, [0.25, 0.5, 0.75], method="nearest").tolist()
    assert scores[0] < lower < default < higher < scores[-1]
    run = vcjax.load_run(STORED_RUNS["detect"])
    run.model = run.model.clone(min_score=default)  # all scores of the stored run exceed its default of 0.05
    predictor = run.create_predictor(batch_size=BATCH_SIZE)
    assert min(np.concatenate([detections.scores for detections in predictor.predict(IMAGES)])) > default
    for min_score in (lower, higher):
        for actual, detections in zip(predictor.predict(IMAGES, min_score), unfiltered, strict=True):
            is_kept = detections.scores >= min_score
            for actual_field, field in zip(actual, detections, strict=True):
                np.testing.assert_array_equal(actual_field, field[is_kept])


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        pytest.param(IMAGES[0], r"got one PIL image\. Pass a single image as \[image\]", id="single_pil_image"),
        pytest.param(np.zeros((8, 8, 3), np.uint8), r"got an array of shape \(8, 8, 3\)", id="single_array"),
        pytest.param(np.zeros((1, 8, 8, 3), np.float32), "uint8 .* dtype=float32", id="float"),
        pytest.param(np.zeros((1, 3, 8, 8), np.uint8), r"shape=\(3, 8, 8\)", id="channels_first"),
        pytest.param([np.zeros((8, 8), np.uint8)], r"shape=\(8, 8\)", id="grayscale_array"),
        pytest.param([np.zeros((0, 8, 3), np.uint8)], "non-empty", id="empty_array"),
        pytest.param([Image.new("RGB", (0, 0))], "empty", id="empty_pil_image"),
        pytest.param([IMAGES[0], "car.png"], "got str", id="path_in_list"),
        pytest.param("car.png", "sequence of images; got str", id="path"),
        pytest.param(iter(IMAGES), "sequence of images; got list_iterator", id="iterator"),
        pytest.param(None, "sequence of images; got NoneType", id="none"),
    ],
)
def test_predict_invalid_images_raises(images, expected):
    with pytest.raises(vcjax.VcjaxError, match=expected):
        get_predictor("classify").predictor.predict(images)


@pytest.mark.parametrize(
    ("task_id", "min_score", "expected"),
    [
        ("detect", 1.5, "min_score must be between 0 and 1; got 1.5"),
        ("detect", float("nan"), "min_score must be between 0 and 1; got nan"),
        ("classify", 0.5, "min_score=0.5 does not apply to task='classify'"),
    ],
)
def test_predict_invalid_min_score_raises(task_id, min_score, expected):
    with pytest.raises(vcjax.VcjaxError, match=expected):
        get_predictor(task_id).predictor.predict(IMAGES, min_score)


def test_create_predictor_zero_batch_size_raises():
    with pytest.raises(vcjax.VcjaxError, match="batch_size must be at least 1; got 0"):
        get_predictor("classify").run.create_predictor(batch_size=0)
