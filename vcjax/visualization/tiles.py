"""Grids of captioned thumbnails, for ranked matches and contact sheets."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image, ImageOps

from vcjax.visualization.figures import save_figure, truncate_label

TILE_SIZE = 160
MAX_CAPTION_LENGTH = 26
_TILE_INCHES = 1.6
_TITLE_INCHES = 0.5
# The distances between neighboring tiles, in multiples of a thumbnail's side.
_COLUMN_STRIDE = 1.08
_ROW_STRIDE = 1.36


class Tile(NamedTuple):
    """A thumbnail with a two-line caption.

    Attributes:
        pixels: The result of `make_thumbnail`.
        heading: The caption's first line.
        name: The file name, which is the caption's second line.
        is_correct: True for a green border, False for a dashed red one, and None for no border.
    """

    pixels: np.ndarray
    heading: str
    name: str
    is_correct: bool | None = None


def make_thumbnail(image: Image.Image) -> np.ndarray:
    """Return `image` as a `[TILE_SIZE, TILE_SIZE, 3]` array, resized with its aspect ratio and padded with white."""
    if max(image.size) > TILE_SIZE * min(image.size):  # the shorter side would round to 0 pixels
        min_side = max(image.size) // TILE_SIZE + 1
        image = image.resize([max(side, min_side) for side in image.size])
    return np.asarray(ImageOps.pad(image, (TILE_SIZE, TILE_SIZE), color="white"))


def draw_tiles(rows: Sequence[Sequence[Tile]], title: str, path: Path) -> None:
    """Write a grid of tiles.

    Args:
        rows: The tiles of each row. Rows may differ in length.
        title: The figure's title.
        path: The PNG file.
    """
    column_count = max(map(len, rows))
    width = max(_TILE_INCHES * (column_count * _COLUMN_STRIDE + 0.3), 8)
    height = _TILE_INCHES * len(rows) * _ROW_STRIDE + _TITLE_INCHES
    figure = Figure(figsize=(width, height))
    # All tiles are drawn in one Axes, because the layout of 200 subplots takes seconds.
    axes = figure.add_axes((0, 0, 1, 1 - _TITLE_INCHES / height), aspect="equal", frameon=False, xticks=[], yticks=[])
    for row, tiles in enumerate(rows):
        for column, tile in enumerate(tiles):
            left, top = column * _COLUMN_STRIDE + 0.1, row * _ROW_STRIDE
            axes.imshow(tile.pixels, extent=(left, left + 1, top + 1, top), interpolation="none")
            caption = f"{tile.heading}\n{truncate_label(tile.name, MAX_CAPTION_LENGTH)}"
            axes.text(left + 0.5, top + 1.05, caption, ha="center", va="top", fontsize=7.5, parse_math=False)
            if tile.is_correct is not None:
                color, style = ("seagreen", "solid") if tile.is_correct else ("firebrick", "dashed")
                axes.add_patch(Rectangle((left, top), 1, 1, fill=False, edgecolor=color, linestyle=style, linewidth=3))
    axes.set(xlim=(-0.1, column_count * _COLUMN_STRIDE + 0.2), ylim=(len(rows) * _ROW_STRIDE - 0.04, -0.04))
    save_figure(figure, title, path, y=1 - 0.15 / height)
