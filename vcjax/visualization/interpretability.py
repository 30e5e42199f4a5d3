"""Figures of a model's internal state: Grad-CAM, feature maps, t-SNE by layer, and reconstructions."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image, ImageDraw

from vcjax.visualization.figures import (
    HEATMAP_COLORMAP,
    HEATMAP_OPACITY,
    MAX_LEGEND_ENTRIES,
    add_legend,
    create_axes_pairs,
    get_palette,
    save_figure,
    truncate_label,
)

_MAX_GRAD_CAM_COLUMNS = 6
_SHOWN_CHANNEL_COUNT = 6
_MIN_TSNE_POINTS = 4


def draw_grad_cam(
    images: np.ndarray,
    heatmaps: np.ndarray,
    true_classes: Sequence[str],
    predicted_classes: Sequence[str],
    title: str,
    path: Path,
) -> None:
    """Write a grid of images, each above a copy with its heatmap. An incorrect prediction is captioned in red.

    Args:
        images: `[count, height, width, 3]` uint8.
        heatmaps: `[count, rows, columns]` values from 0 to 1, at any resolution.
        true_classes: The ground-truth class name of each image.
        predicted_classes: The predicted class name of each image.
        title: The figure's title.
        path: The PNG file.
    """
    column_count = min(len(images), _MAX_GRAD_CAM_COLUMNS)
    row_count = math.ceil(len(images) / column_count)
    figure = Figure(figsize=(max(2.2 * column_count, 6), 4.7 * row_count + 0.4), layout="constrained")
    for index, (image_axes, heatmap_axes) in enumerate(create_axes_pairs(figure, len(images), column_count)):
        image_axes.imshow(images[index])
        image_axes.set_title(truncate_label(true_classes[index]), fontsize=8, parse_math=False)
        extent = heatmap_axes.imshow(images[index]).get_extent()
        heatmap_axes.imshow(
            heatmaps[index],
            HEATMAP_COLORMAP,
            vmin=0,
            vmax=1,
            alpha=HEATMAP_OPACITY,
            interpolation="bilinear",
            extent=extent,
        )
        caption = f"\N{RIGHTWARDS ARROW} {truncate_label(predicted_classes[index])}"
        color = "black" if true_classes[index] == predicted_classes[index] else "firebrick"
        heatmap_axes.set_title(caption, fontsize=8, color=color, parse_math=False)
    save_figure(figure, title, path)


def draw_feature_maps(image: np.ndarray, feature_maps: Mapping[str, np.ndarray], title: str, path: Path) -> None:
    """Write a row for each layer: the input, the mean over channels, and the channels with the highest variance.

    Args:
        image: The `[height, width, 3]` uint8 input.
        feature_maps: Its `[rows, columns, channels]` activations, by layer name.
        title: The figure's title.
        path: The PNG file.
    """
    row_count, column_count = len(feature_maps), _SHOWN_CHANNEL_COUNT + 2
    figure = Figure(figsize=(1.6 * column_count + 0.4, 1.7 * row_count + 0.7), layout="constrained")
    grid = figure.subplots(row_count, column_count, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes_row, (name, feature_map) in zip(grid, feature_maps.items(), strict=True):
        channels = np.argsort(-feature_map.std((0, 1)), kind="stable")[:_SHOWN_CHANNEL_COUNT]
        panels = {f"{name}: {'x'.join(map(str, feature_map.shape))}": image, "mean": feature_map.mean(-1)}
        panels |= {f"channel {channel}": feature_map[..., channel] for channel in channels}
        for axes, (caption, panel) in zip(axes_row, panels.items(), strict=False):
            axes.imshow(panel, interpolation="nearest")
            axes.set_title(caption, fontsize=8)
    save_figure(figure, title, path)


def draw_tsne(
    features: Mapping[str, np.ndarray], labels: np.ndarray, classes: Sequence[str], title: str, path: Path
) -> None:
    """Write a t-SNE scatter plot for each layer, colored by class. With fewer than four images, write nothing.

    Args:
        features: `[count, width]` feature vectors, by layer name.
        labels: The `[count]` ground-truth labels.
        classes: The class names.
        title: The figure's title.
        path: The PNG file.
    """
    from sklearn.manifold import TSNE  # slow to import

    if len(labels) < _MIN_TSNE_POINTS:
        return
    unique_labels, color_indices = np.unique(labels, return_inverse=True)
    colors = get_palette(len(unique_labels))
    figure = Figure(figsize=(max(3 * len(features), 9), 4.4), layout="constrained")
    tsne = TSNE(perplexity=min(30, (len(labels) - 1) / 3), init="random", max_iter=500, random_state=0)
    (axes_row,) = figure.subplots(1, len(features), squeeze=False)
    for axes, (name, vectors) in zip(axes_row, features.items(), strict=True):
        finite_vectors = np.nan_to_num(vectors)  # the features of a barely trained model may overflow
        points = tsne.fit_transform(finite_vectors / (np.abs(finite_vectors).max() or 1))
        axes.scatter(*points.T, c=colors[color_indices], s=12)
        axes.set(title=name, xticks=[], yticks=[])
    if len(unique_labels) <= MAX_LEGEND_ENTRIES:
        handles = [Line2D([], [], marker="o", linestyle="", color=color) for color in colors]
        add_legend(figure, handles, [classes[label] for label in unique_labels], loc="outside lower center", ncols=6)
    save_figure(figure, title, path)


def draw_image_rows(rows: Mapping[str, np.ndarray], title: str, path: Path) -> None:
    """Write a grid with a labeled row for each batch of images.

    Args:
        rows: `[count, height, width, 3]` images by row label. All have the same `count`.
        title: The figure's title.
        path: The PNG file.
    """
    column_count = len(next(iter(rows.values())))
    figure = Figure(figsize=(max(1.5 * column_count + 0.4, 6), 1.5 * len(rows) + 0.5), layout="constrained")
    grid = figure.subplots(len(rows), column_count, squeeze=False)
    for axes_row, (name, images) in zip(grid, rows.items(), strict=True):
        axes_row[0].set_ylabel(name)
        for axes, image in zip(axes_row, images, strict=True):
            axes.imshow(image)
            axes.set(xticks=[], yticks=[])
    save_figure(figure, title, path)


def draw_panels(panels: Sequence[tuple[str, Image.Image]], title: str, path: Path) -> None:
    """Write a row of captioned images.

    Args:
        panels: Pairs of a caption and an image. The images have the same size.
        title: The figure's title.
        path: The PNG file.
    """
    image_size = panels[0][1].size
    panel_width, panel_height = (4 * side / max(image_size) for side in image_size)
    figure = Figure(figsize=(max(panel_width, 3) * len(panels) + 0.2, panel_height + 0.8), layout="constrained")
    (axes_row,) = figure.subplots(1, len(panels), squeeze=False)
    for axes, (caption, image) in zip(axes_row, panels, strict=True):
        axes.imshow(image)
        axes.set_title(caption, fontsize=10, parse_math=False)
        axes.set_axis_off()
    save_figure(figure, title, path)


def outline_patches(image: Image.Image, rows: np.ndarray, columns: np.ndarray, patch_size: float) -> Image.Image:
    """Outline patches of a square grid on a copy of an image.

    Args:
        image: The RGB image.
        rows: The row index of each patch.
        columns: The column index of each patch.
        patch_size: The side of a patch, in the pixels of `image`.

    Returns:
        The copy.
    """
    image = image.copy()
    draw = ImageDraw.Draw(image)
    for top, left in zip(patch_size * rows, patch_size * columns, strict=True):
        draw.rectangle((left, top, left + patch_size, top + patch_size), outline="yellow", width=3)
    return image


def format_grad_cam_caption(prediction: Mapping[str, Any]) -> str:
    """Return the caption of a Grad-CAM panel, with the `label` and `score` of `prediction` unless it is empty."""
    return f"Grad-CAM: {truncate_label(prediction['label'])} {prediction['score']:.2f}" if prediction else "Grad-CAM"
