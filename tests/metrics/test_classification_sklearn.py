"""Classification metrics, compared with scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from vcjax.metrics.classification import compute_classification_metrics

METRIC_NAMES = ("precision", "recall", "f1")


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_classification_metrics_with_absent_classes_match_sklearn(pairs):
    labels, predictions = np.array(pairs).T
    actual = compute_classification_metrics(labels, predictions, "abcd")
    assert actual["top1"] == pytest.approx(metrics.accuracy_score(labels, predictions))
    assert actual["mean_recall"] == pytest.approx(metrics.balanced_accuracy_score(labels, predictions))

    expected_per_class = metrics.precision_recall_fscore_support(
        labels, predictions, labels=range(4), average=None, zero_division=np.nan
    )
    for name, expected in zip(METRIC_NAMES, expected_per_class[:3], strict=True):
        np.testing.assert_allclose(np.array([row[name] for row in actual["per_class"].values()], float), expected)
    expected_macro = metrics.precision_recall_fscore_support(labels, predictions, average="macro", zero_division=0)
    assert [actual[f"macro_{name}"] for name in METRIC_NAMES] == pytest.approx(expected_macro[:3])


def test_top5_with_eight_classes_matches_sklearn():
    logits, labels = np.random.default_rng(0).normal(size=(40, 8)), np.arange(40) % 8
    actual = compute_classification_metrics(labels, np.argsort(-logits)[:, :5], "abcdefgh")["top5"]
    assert actual == pytest.approx(metrics.top_k_accuracy_score(labels, logits, k=5))


def test_top5_with_five_classes_is_omitted():
    logits, labels = np.random.default_rng(0).normal(size=(40, 5)), np.arange(40) % 5
    assert "top5" not in compute_classification_metrics(labels, np.argsort(-logits), "abcde")
