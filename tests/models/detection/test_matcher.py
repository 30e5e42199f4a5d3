"""Assignment of ground-truth boxes to candidates."""

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import make_random_boxes
from vcjax import ops
from vcjax.models.detection.matcher import match_boxes


@given(seed=st.integers(0, 10_000), valid_count=st.integers(0, 20))
def test_match_boxes_returns_highest_iou_among_valid_boxes(seed, valid_count):
    candidates, target_boxes = make_random_boxes(seed, 50), make_random_boxes(seed + 1, 20)
    valid = np.random.default_rng(seed).permutation(20) < valid_count
    ious = np.asarray(jax.jit(ops.box_iou)(target_boxes[:, None], candidates)) * valid[:, None]

    actual_iou, target_index, _ = jax.device_get(jax.jit(match_boxes)(candidates, target_boxes, valid))

    np.testing.assert_allclose(actual_iou, ious.max(0), atol=1e-6)
    np.testing.assert_allclose(ious[target_index, np.arange(50)], ious.max(0), atol=1e-6)
