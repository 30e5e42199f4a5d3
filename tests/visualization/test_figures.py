"""Tests for non-Latin names in figures, and for saving figures."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from vcjax.visualization import boxes, charts, figures, tiles

NAME_PAIRS = [("货车", "客车"), ("バス", "トラ"), ("버스", "트럭"), ("รถ", "บด")]


@pytest.mark.parametrize("names", NAME_PAIRS)
def test_draw_boxes_non_latin_names_differ(names):
    box = {"xmin": 5, "ymin": 30, "xmax": 90, "ymax": 50}
    first, second = (boxes.draw_boxes(Image.new("RGB", (120, 60)), [box | {"label": name}], [name]) for name in names)
    assert first.tobytes() != second.tobytes()


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize(
    "draw",
    [
        lambda name, path: charts.draw_confusion_matrix([[1]], [name], "", path),
        lambda name, path: boxes.draw_precision_recall({name: (np.ones(1), np.ones(1))}, "", path),
        lambda name, path: tiles.draw_tiles([[tiles.Tile(np.zeros((2, 2)), "", name)]], "", path),
        lambda name, path: figures.save_figure(Figure(figsize=(1, 1)), name, path),
    ],
    ids=["tick", "legend", "text", "title"],
)
def test_figure_cjk_names_differ(draw, tmp_path):
    for index, name in enumerate(NAME_PAIRS[0]):
        draw(name, tmp_path / f"{index}.png")
    assert (tmp_path / "0.png").read_bytes() != (tmp_path / "1.png").read_bytes()


def test_save_figure_path_without_suffix_keeps_png_of_same_stem(tmp_path):
    (tmp_path / "sheet.png").write_text("the user's")
    figures.save_figure(Figure(figsize=(1, 1)), "", tmp_path / "sheet")
    assert (tmp_path / "sheet.png").read_bytes() == b"the user's"
    assert figures.is_vcjax_figure(tmp_path / "sheet")


def test_save_figure_write_error_keeps_earlier_figure(tmp_path, monkeypatch):
    def fail_while_writing(image, file, name):
        file.write(b"\x89PNG")
        raise OSError("No space left on device")

    figures.save_figure(Figure(figsize=(1, 1)), "first", tmp_path / "a.png")
    expected = (tmp_path / "a.png").read_bytes()
    monkeypatch.setitem(Image.SAVE, "PNG", fail_while_writing)
    with pytest.raises(OSError, match="No space"):
        figures.save_figure(Figure(figsize=(1, 1)), "second", tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes() == expected
