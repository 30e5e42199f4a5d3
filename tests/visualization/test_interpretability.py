"""Tests for the figures of a model's internal state."""

import numpy as np
import pytest
from PIL import Image

from tests.helpers import sample_normal
from vcjax.visualization.interpretability import draw_tsne, outline_patches


@pytest.mark.filterwarnings("ignore:overflow")
def test_draw_tsne_constant_or_overflowing_features_writes_figure(tmp_path):
    features = {"constant": np.zeros((30, 1)), "overflowing": np.exp(90 * sample_normal(30, 2))}
    draw_tsne(features, np.arange(30), [f"class {label}" for label in range(196)], "", tmp_path / "tsne.png")
    assert Image.open(tmp_path / "tsne.png").height < 3000


def test_outline_patches_one_patch_changes_only_its_cell():
    image = outline_patches(Image.new("RGB", (80, 48)), np.array([2]), np.array([1]), 16)
    rows, columns = np.asarray(image).any(-1).nonzero()
    assert (rows.min(), rows.max()) == (32, 47)
    assert (columns.min(), columns.max()) == (16, 32)
