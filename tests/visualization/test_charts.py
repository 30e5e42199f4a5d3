"""Tests for the charts of metrics."""

import numpy as np
from PIL import Image

from vcjax.metrics.classification import compute_classification_metrics
from vcjax.visualization.charts import draw_per_class_metrics


def test_draw_per_class_metrics_many_classes_has_bounded_height(tmp_path):
    labels = np.arange(196)
    scores = compute_classification_metrics(labels, labels // 2, [f"class {label}" for label in labels])
    draw_per_class_metrics(scores["per_class"], "", tmp_path / "per_class.png")
    assert Image.open(tmp_path / "per_class.png").height < 3000
