"""Tests for the notices in `format_scores`."""

import numpy as np
import pytest

from vcjax.data.records import Box
from vcjax.metrics.classification import compute_classification_metrics
from vcjax.metrics.detection import Detections, compute_detection_metrics
from vcjax.report.text import format_scores
from vcjax.tasks.classification.task import ClassificationTask
from vcjax.tasks.detection.task import DetectionTask

CLASSES = ["bus", "car", "van"]
SPLIT_METADATA = {"split": "test", "demo": False}


def test_format_scores_class_without_images_is_named():
    scores = compute_classification_metrics(np.array([0, 1, 1]), np.array([0, 1, 2]), CLASSES)
    assert scores["classes_without_images"] == ["van"]
    actual = format_scores(scores | SPLIT_METADATA, ClassificationTask)
    assert "1 of 3 classes has no image to score, and so no recall: van" in actual


def test_format_scores_class_without_boxes_is_named():
    detections = Detections(np.array([[0.0, 0, 9, 9]]), np.array([1]), np.array([0.9]))
    ground_truth = [Box(1, 0, 0, 9, 9), Box(2, 20, 20, 29, 29, "difficult")]
    scores = compute_detection_metrics([detections], [ground_truth], CLASSES)
    assert scores["classes_without_images"] == ["bus", "van"]
    actual = format_scores(scores | SPLIT_METADATA, DetectionTask)
    assert "2 of 3 classes have no box to score, and so no AP: bus, van" in actual


def test_format_scores_all_classes_present_has_no_notice():
    scores = compute_classification_metrics(np.arange(3), np.arange(3), CLASSES)
    assert scores["classes_without_images"] == []
    assert "to score" not in format_scores(scores | SPLIT_METADATA, ClassificationTask)


@pytest.mark.parametrize("count", [0, 1200])
def test_format_scores_relabeled_count_is_printed_if_nonzero(count):
    scores = compute_classification_metrics(np.arange(3), np.arange(3), CLASSES) | {"relabeled": count}
    actual = format_scores(scores | SPLIT_METADATA, ClassificationTask)
    assert (f"{count:,} images were relabeled" in actual) == bool(count)
