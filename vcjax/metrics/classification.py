"""Classification metrics."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

TOP_K = 5


def compute_classification_metrics(labels: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """Compute accuracy, per-class and macro-averaged precision, recall and F1, and the confusion matrix.

    Args:
        labels: `[count]` ground-truth class indices.
        predicted: `[count]` predicted class indices, or `[count, k]` class indices by descending score.
        classes: Class names.

    Returns:
        A JSON-serializable dictionary with these keys:

        - `count` and `top1`, and `top5` if there are more than five classes and `k >= 5`.
        - `mean_recall`: the mean over the classes that occur in `labels`.
        - `macro_precision`, `macro_recall`, `macro_f1`: means over the classes that occur or are predicted.
        - `classes_without_images`: the names of the classes that do not occur in `labels`.
        - `per_class`: each class's `count`, `precision`, `recall` and `f1`. A ratio with a zero denominator is None.
        - `confusion`: the confusion matrix, with one row per ground-truth class.
    """
    import sklearn.metrics  # Imported lazily: it takes a second to load, and prediction does not need it.

    ranked = predicted.reshape(len(labels), -1)
    class_indices = np.arange(len(classes))
    with warnings.catch_warnings():
        # scikit-learn warns that data with many classes might be a regression problem.
        warnings.filterwarnings("ignore", "The number of unique classes")
        confusion = sklearn.metrics.confusion_matrix(labels, ranked[:, 0], labels=class_indices)
        precision, recall, f1, counts = sklearn.metrics.precision_recall_fscore_support(
            labels, ranked[:, 0], labels=class_indices, average=None, zero_division=np.nan
        )
    ratios = {"precision": precision, "recall": recall, "f1": f1}

    metrics: dict[str, Any] = {"count": len(labels), "top1": float(confusion.trace() / len(labels))}
    if len(classes) > TOP_K and ranked.shape[1] >= TOP_K:
        metrics["top5"] = float((ranked[:, :TOP_K] == labels[:, None]).any(1).mean())
    metrics["mean_recall"] = float(np.nanmean(recall))
    is_present_or_predicted = ~np.isnan(f1)
    for name, values in ratios.items():
        metrics[f"macro_{name}"] = float(np.nan_to_num(values[is_present_or_predicted]).mean())
    metrics["classes_without_images"] = [name for name, count in zip(classes, counts, strict=True) if not count]
    metrics["per_class"] = {
        class_name: {"count": int(counts[index])}
        | {name: None if np.isnan(values[index]) else float(values[index]) for name, values in ratios.items()}
        for index, class_name in enumerate(classes)
    }
    metrics["confusion"] = confusion.tolist()
    return metrics
