"""Charts of a run's metrics log and evaluation metrics."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vcjax.visualization.figures import save_figure, truncate_label

_MAX_NAMED_CLASSES = 60
_MAX_ANNOTATED_CLASSES = 20
_MAX_MARKED_POINTS = 49
_BAR_HEIGHT = 0.27


def draw_training_curves(
    entries: Sequence[dict[str, Any]], metric_names: Sequence[str], title: str, path: Path
) -> None:
    """Write the loss, the metrics and the learning rate as functions of the epoch.

    Args:
        entries: The entries of the run's metrics log.
        metric_names: The metrics to plot, for training and validation.
        title: The figure's title.
        path: The PNG file.
    """
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    names_by_panel = {"loss": ["loss"], "metrics": metric_names, "learning rate": ["learning_rate"]}
    for axes, (panel, names) in zip(figure.subplots(1, 3), names_by_panel.items(), strict=True):
        for split, name in itertools.product(("train", "val"), names):
            points = [(entry["epoch"], entry[name]) for entry in entries if entry["kind"] == split and name in entry]
            if points:
                epochs, values = zip(*points, strict=True)
                label = f"{split} {name}" if panel == "metrics" else split
                axes.plot(epochs, values, label=label, marker="." if len(points) <= _MAX_MARKED_POINTS else None)
        axes.set(xlabel="epoch", title=panel, xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        axes.legend()
    save_figure(figure, title, path)


def draw_confusion_matrix(confusion: Sequence[Sequence[int]], classes: Sequence[str], title: str, path: Path) -> None:
    """Write a confusion matrix whose cells are shaded by their fraction of the row.

    Args:
        confusion: Image counts, with a row for each ground-truth class and a column for each predicted class.
        classes: The class names. With many classes, the counts and then the names are omitted.
        title: The figure's title.
        path: The PNG file.
    """
    counts = np.asarray(confusion)
    fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    size = min(4.5 + 0.25 * len(classes), 14)
    figure = Figure(figsize=(size + 1, size), layout="constrained")
    axes = figure.subplots()
    cells = axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(cells, shrink=0.8, label="fraction of the true class")
    axes.set(xlabel="predicted class", ylabel="true class")
    if len(classes) <= _MAX_NAMED_CLASSES:
        names = [truncate_label(name) for name in classes]
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", parse_math=False)
        axes.set_yticks(range(len(names)), names, parse_math=False)
    if len(classes) <= _MAX_ANNOTATED_CLASSES:
        for row, column in zip(*counts.nonzero(), strict=True):
            color = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=color)
    save_figure(figure, title, path)


def draw_per_class_metrics(per_class: Mapping[str, Mapping[str, Any]], title: str, path: Path) -> None:
    """Write a bar chart of precision, recall and F1 for the classes that have images.

    Args:
        per_class: The metrics by class name. With many classes, only those with the lowest F1 are shown.
        title: The figure's title.
        path: The PNG file.
    """
    names = [name for name, metrics in per_class.items() if metrics["count"]]
    if len(names) > _MAX_NAMED_CLASSES:
        title += f", the {_MAX_NAMED_CLASSES} of {len(names):,} classes with the lowest F1"
        names = sorted(names, key=lambda name: per_class[name]["f1"])[:_MAX_NAMED_CLASSES]
    figure = Figure(figsize=(8, 1.8 + 0.35 * len(names)), layout="constrained")
    axes, positions = figure.subplots(), np.arange(len(names))
    for offset, metric_name in enumerate(("precision", "recall", "F1"), start=-1):
        values = [per_class[name][metric_name.lower()] or 0 for name in names]
        axes.barh(positions + _BAR_HEIGHT * offset, values, _BAR_HEIGHT, label=metric_name)
    axes.set_yticks(positions, [truncate_label(name) for name in names], parse_math=False)
    axes.set(xlim=(0, 1), ylim=(len(names) - 0.4, -0.6))
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3)
    save_figure(figure, title, path)


def draw_cmc(metrics_by_name: Mapping[str, Mapping[str, Any]], title: str, path: Path) -> None:
    """Write cumulative matching characteristic (CMC) curves.

    Args:
        metrics_by_name: The `cmc`, `gallery` size and `mAP` of each curve. An empty name is shown as `cosine`.
        title: The figure's title.
        path: The PNG file.
    """
    figure = Figure(figsize=(6.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, metrics in metrics_by_name.items():
        match_rates = metrics["cmc"][: metrics["gallery"]]
        label = f"{name or 'cosine'}: mAP {metrics['mAP']:.1%}"
        axes.plot(range(1, len(match_rates) + 1), match_rates, marker=".", label=label)
    axes.set(xlabel="rank", ylabel="fraction of queries with a correct match", ylim=(None, 1.005))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    save_figure(figure, title, path)
