"""Tests for `count_detection_errors`."""

import numpy as np

from vcjax.data.records import Box
from vcjax.metrics.detection import Detections, count_detection_errors


def test_count_detection_errors_counts_low_score_as_missed_and_duplicate_as_false():
    ground_truth = [Box(0, 0, 0, 10, 10), Box(1, 20, 20, 30, 30), Box(0, 40, 40, 50, 50, "difficult")]
    # A match, its duplicate, a match below the score threshold, and a match of the difficult box.
    boxes = np.array([[0, 0, 10, 10], [0, 0, 10, 9], [20, 20, 30, 30], [40, 40, 50, 50]], float)
    detections = Detections(boxes, np.array([0, 0, 1, 0]), np.array([0.9, 0.8, 0.1, 0.9]))
    assert count_detection_errors(detections, ground_truth, 0.3) == (1, 1)
