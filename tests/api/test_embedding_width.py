"""Tests for the width of a re-identification run's embeddings."""

import numpy as np
import pytest

import vcjax
from tests.fixtures.run_directories import create_random_run
from tests.fixtures.tiny_models import create_tiny_model
from vcjax.models.variables import compute_embedding_width, get_variable_shapes


@pytest.mark.parametrize(("name", "expected"), [("crossvit_tiny_240", 16 + 32), ("levit_128s", 48)])
def test_compute_embedding_width_two_heads_counts_each_feature_once(name, expected):
    model = create_tiny_model(name)
    assert compute_embedding_width(model, get_variable_shapes(model)) == expected


def test_embed_crossvit_run_returns_both_class_tokens(color_dataset, tmp_path):
    sizes = {"model_args.width": 8, "model_args.depth": 1, "model_args.stages": 1, "model_args.heads": 1}
    config = vcjax.recipe("crossvit_tiny_240").override({"task": "reid", "image_size": 24, **sizes})
    embeddings = create_random_run(tmp_path / "run", config).embed(color_dataset / "red" / "00.png")
    assert embeddings.shape == (1, 8 + 16)
    assert np.linalg.norm(embeddings) == pytest.approx(1, abs=1e-5)
