"""Drawing bounding boxes and heatmaps on images, and the figures of a detector."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from vcjax.data.records import BOX_COLUMNS, Record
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
from vcjax.visualization.fonts import split_by_font

DISPLAY_SCORE_THRESHOLD = 0.3
"""The lowest confidence of the detections that figures and overlays show by default."""

BoxRow = Mapping[str, Any]
"""An object's `label` and coordinates (`BOX_COLUMNS`), and a detection's `score`. A `text` replaces the caption."""

_Color = tuple[int, ...]
_PREVIEW_SIZE = 480
_REFERENCE_IMAGE_SIZE = 800  # lines and text are scaled up for larger images
_MAX_COLUMNS = 4


def draw_boxes(image: Image.Image, rows: Sequence[BoxRow], classes: Sequence[str], scale: float = 1) -> Image.Image:
    """Draw captioned bounding boxes on a copy of an image.

    Args:
        image: The RGB image.
        rows: The boxes, in the pixels of `image`. Earlier ones are drawn over later ones.
        classes: The class names. A label's index selects its color.
        scale: The factor by which the image is resized before drawing.

    Returns:
        The resized copy.
    """
    image = image.resize([max(round(scale * side), 1) for side in image.size], Image.Resampling.BILINEAR)
    stroke_scale = max(1, round(max(image.size) / _REFERENCE_IMAGE_SIZE))
    for row in reversed(rows):
        color = _get_class_color(classes.index(row["label"]))
        coordinates = [scale * row[column] for column in BOX_COLUMNS]
        ImageDraw.Draw(image).rectangle(coordinates, outline=color, width=1 + stroke_scale)
        if caption := _format_caption(row):
            _draw_caption(image, caption, coordinates[0], coordinates[1], color, font_size=6 + 6 * stroke_scale)
    return image


def draw_box_preview(image: Image.Image, rows: Sequence[BoxRow], classes: Sequence[str]) -> Image.Image:
    """Return the result of `draw_boxes`, scaled to the size of a figure's panel."""
    return draw_boxes(image, rows, classes, _PREVIEW_SIZE / max(image.size))


def get_ground_truth_rows(record: Record, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Return the boxes of `record` as rows for `draw_boxes`, with class names as labels."""
    return [box._asdict() | {"label": classes[box.label]} for box in record.boxes]


def overlay_heatmap(image: Image.Image, heatmap: np.ndarray) -> Image.Image:
    """Blend a heatmap into a copy of an image.

    Args:
        image: The RGB image.
        heatmap: `[height, width]` values from 0 to 1, at any resolution. It is resized to cover `image`.

    Returns:
        The blended image.
    """
    resized = Image.fromarray(heatmap.astype(np.float32)).resize(image.size, Image.Resampling.BILINEAR)
    colors = matplotlib.colormaps[HEATMAP_COLORMAP](np.asarray(resized), bytes=True)[..., :3]
    return Image.blend(image, Image.fromarray(colors), HEATMAP_OPACITY)


def draw_image_pairs(
    pairs: Sequence[tuple[Image.Image, Image.Image]], names: Sequence[str], title: str, path: Path
) -> None:
    """Write a grid of image pairs, with the first image of a pair above the second.

    Args:
        pairs: The images.
        names: The caption of each pair.
        title: The figure's title.
        path: The PNG file.
    """
    column_count = min(len(pairs), _MAX_COLUMNS)
    row_count = 2 * math.ceil(len(pairs) / column_count)
    aspect_ratio = float(np.median([image.height / image.width for image, _ in pairs]))
    row_height = 4 * min(aspect_ratio, 2) + 0.15
    figure = Figure(figsize=(max(4 * column_count, 8), row_count * row_height + 0.6), layout="constrained")
    for axes_pair, pair, name in zip(create_axes_pairs(figure, len(pairs), column_count), pairs, names, strict=True):
        axes_pair[0].set_title(truncate_label(name, 45), fontsize=8, parse_math=False)
        for axes, image in zip(axes_pair, pair, strict=True):
            axes.imshow(image)
    save_figure(figure, title, path)


def draw_precision_recall(curves: Mapping[str, tuple[np.ndarray, np.ndarray]], title: str, path: Path) -> None:
    """Write the precision-recall curves of up to `MAX_LEGEND_ENTRIES` classes.

    Args:
        curves: The precision and the recall by class name. The first ones are drawn, so sort them by frequency.
        title: The figure's title.
        path: The PNG file.
    """
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes, names = figure.subplots(), list(curves)[:MAX_LEGEND_ENTRIES]
    lines = []
    for name, color in zip(names, get_palette(len(names)), strict=True):
        precision, recall = curves[name]
        # The curve starts at a recall of 0, and drops to a precision of 0 at its last recall.
        x, y = np.r_[0, recall, recall[-1:]], np.r_[precision[:1], precision, 0]
        lines += axes.step(x, y, where="pre", color=color, clip_on=False)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1))
    axes.grid(alpha=0.3)
    add_legend(figure, lines, names, loc="outside right center")
    save_figure(figure, title, path)


def _get_class_color(label: int) -> _Color:
    """Return a light RGB color, on which black text is legible. Consecutive hues differ by the golden angle."""
    hue = (0.14 + 0.382 * label) % 1
    return tuple(round(255 * channel) for channel in matplotlib.colors.hsv_to_rgb((hue, 0.6, 1)))


def _format_caption(row: BoxRow) -> str:
    if "text" in row:
        return row["text"]
    label = truncate_label(row["label"])
    return f"{label} {row['score']:.2f}" if "score" in row else label


def _draw_caption(
    image: Image.Image, caption: str, box_left: float, box_top: float, color: _Color, font_size: int
) -> None:
    """Draw `caption` on a filled rectangle above a box's top left corner, shifted to stay inside `image`."""
    segments = split_by_font(caption, font_size)
    width = sum(font.getlength(segment) for segment, font in segments)
    height = font_size + max(font.getbbox(segment, anchor="ls")[3] for segment, font in segments)
    left, top = max(0, min(box_left, image.width - width - 2)), max(0, box_top - height - 1)
    draw = ImageDraw.Draw(image)
    draw.rectangle((left, top, left + width + 2, top + height + 1), fill=color)
    for segment, font in segments:
        draw.text((left + 1, top + font_size), segment, "black", font, anchor="ls")
        left += font.getlength(segment)
