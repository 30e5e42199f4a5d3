"""Matplotlib utilities for all figures: palettes, legends, labels from user-supplied names, and saving."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from PIL import Image
from rich.cells import cell_len, set_cell_size

from vcjax.files import replace_file_atomically
from vcjax.formatting import replace_unprintable
from vcjax.visualization.fonts import add_fallback_font, escape_missing_glyphs

MAX_LEGEND_ENTRIES = 20
HEATMAP_COLORMAP = "turbo"
HEATMAP_OPACITY = 0.45
_MAX_LABEL_LENGTH = 30
_LABEL_SUFFIX_LENGTH = 11
_SOFTWARE_NAME = "vcjax"


def get_palette(count: int) -> np.ndarray:
    """Return `[count, 4]` RGBA colors, which are easy to distinguish if `count` is at most `MAX_LEGEND_ENTRIES`."""
    if count > MAX_LEGEND_ENTRIES:
        return matplotlib.colormaps["turbo"](np.linspace(0, 1, count))
    return matplotlib.colormaps["tab10" if count <= 10 else "tab20"](np.arange(count))


def add_legend(figure: Figure, handles: Sequence[Artist], names: Sequence[str], **legend_options: Any) -> None:
    """Add a legend that shows user-supplied names as plain text.

    Args:
        figure: The figure.
        handles: The artist of each entry.
        names: The text of each entry.
        **legend_options: Passed to `Figure.legend`.
    """
    # The texts are set afterward, because `Figure.legend` omits a label that starts with an underscore.
    legend = figure.legend(handles, ["-"] * len(handles), fontsize=8, **legend_options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=truncate_label(name), parse_math=False)


def create_axes_pairs(figure: Figure, pair_count: int, column_count: int) -> list[np.ndarray]:
    """Add a grid of vertically stacked pairs of axes, without frames or ticks.

    Args:
        figure: The figure.
        pair_count: The number of pairs.
        column_count: The number of pairs in a row of the grid.

    Returns:
        The upper and the lower axes of each pair, in row-major order.
    """
    grid = figure.subplots(2 * math.ceil(pair_count / column_count), column_count, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    positions = (divmod(index, column_count) for index in range(pair_count))
    return [grid[2 * row : 2 * row + 2, column] for row, column in positions]


def truncate_label(name: str, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Make a user-supplied name printable, and shorten it if necessary.

    Args:
        name: A class or file name.
        max_length: The largest width in columns. A CJK character occupies two.

    Returns:
        The label. An ellipsis replaces the middle of a long name, because similar names often differ at the end.
    """
    name = escape_missing_glyphs(replace_unprintable(name))
    if cell_len(name) <= max_length:
        return name
    prefix = set_cell_size(name, max_length - _LABEL_SUFFIX_LENGTH - 1)
    suffix = set_cell_size(name[::-1], _LABEL_SUFFIX_LENGTH)[::-1]
    return f"{prefix}\N{HORIZONTAL ELLIPSIS}{suffix}"


def save_figure(figure: Figure, title: str, path: Path, **title_options: Any) -> None:
    """Add a title to a figure, and write it atomically as a PNG file that `is_vcjax_figure` recognizes.

    Args:
        figure: The figure.
        title: Shown as plain text.
        path: The output file. Its directory is created if necessary.
        **title_options: Passed to `Figure.suptitle`.
    """
    figure.suptitle(escape_missing_glyphs(replace_unprintable(title)), parse_math=False, **title_options)
    add_fallback_font(figure)
    path.parent.mkdir(exist_ok=True)
    with replace_file_atomically(path) as temporary_path:
        figure.savefig(
            temporary_path,
            format="png",
            dpi=110,
            metadata={"Software": _SOFTWARE_NAME},
            pil_kwargs={"compress_level": 2},
        )


def is_vcjax_figure(path: Path) -> bool:
    """Return whether `save_figure` wrote the file `path`."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.info.get("Software") == _SOFTWARE_NAME
    except (OSError, Image.DecompressionBombError):
        return False
