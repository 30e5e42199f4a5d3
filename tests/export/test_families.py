"""Tests that a small classifier of every model family converts to ONNX."""

import jax
import numpy as np
import pytest

import vcjax
from tests.export.runtimes import assert_portable
from tests.fixtures.tiny_models import deduplicate_model_names, get_tiny_model_and_variables
from tests.helpers import sample_normal

# `test_run.py` exports the detectors and the re-identification models.
EXCLUDED_PREFIXES = ("cascade_rcnn_", "msptf", "reid_")
MODEL_NAMES = deduplicate_model_names(name for name in vcjax.list_models() if not name.startswith(EXCLUDED_PREFIXES))


@pytest.mark.sweep
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_to_onnx_model_family_matches_jax(tmp_path, name):
    from vcjax.export import convert, verify

    model, variables = get_tiny_model_and_variables(name)
    inputs, path = {"image": sample_normal(3, *model.preprocessing.size, 3)}, tmp_path / "model.onnx"
    onnx_model = convert.to_onnx(lambda images: [model.apply(variables, images)], inputs, ["logits"], {})
    path.write_bytes(onnx_model.SerializeToString())
    expected = {"logits": np.asarray(jax.jit(model.apply)(variables, inputs["image"]))}
    assert verify.verify_export(path, inputs, expected, verify.compute_relative_error) < 1e-4
    assert_portable(path, inputs)
