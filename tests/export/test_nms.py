"""Tests that the exported NMS matches `ops.nms` in every runtime."""

import jax
import numpy as np
import pytest

from tests.export.runtimes import run_onnxruntime, run_opencv, run_openvino
from tests.helpers import make_random_boxes, sample_normal
from vcjax import ops

pytestmark = pytest.mark.export
OUTPUT_NAMES = ["indices", "valid"]


def suppress_batch(boxes, scores):
    return jax.vmap(lambda boxes, scores: ops.nms(boxes, scores, 0.3, 40))(boxes, scores)


@pytest.mark.parametrize("run_model", [run_onnxruntime, run_opencv, run_openvino])
def test_exported_nms_negative_and_padded_scores_matches_jax(tmp_path, run_model):
    from vcjax.export import convert

    scores = 50 * sample_normal(3, 60)
    scores[0, ::3] = -np.inf
    scores[1] = -np.abs(scores[1])
    scores[2] = -np.inf
    inputs = {"boxes": np.stack([make_random_boxes(seed, 60) for seed in range(3)]), "scores": scores}
    path = tmp_path / "nms.onnx"
    path.write_bytes(convert.to_onnx(suppress_batch, inputs, OUTPUT_NAMES, {}).SerializeToString())
    expected_outputs = jax.jit(suppress_batch)(*inputs.values())
    for actual, expected in zip(run_model(path, inputs, OUTPUT_NAMES), expected_outputs, strict=True):
        np.testing.assert_array_equal(actual, expected)
