"""Non-maximum suppression against its definition."""

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import make_random_boxes
from vcjax import ops

# Each box overlaps only its two neighbors by an IoU above 0.5.
BOX_CHAIN = np.array([[x, 0, x + 4, 1] for x in range(300)], np.float32)
jitted_nms = jax.jit(ops.nms, static_argnums=3)


def compute_kept_indices(boxes, scores, threshold):
    indices, valid = jax.device_get(jitted_nms(boxes, scores, threshold, 400))
    return indices[valid]


@given(seed=st.integers(0, 10_000), threshold=st.floats(0.1, 0.9))
def test_nms_keeps_boxes_that_no_higher_scoring_kept_box_overlaps(seed, threshold):
    boxes = make_random_boxes(seed, 300)
    scores = np.random.default_rng(seed).permutation(300).astype(np.float32)
    scores[::7] = -np.inf
    ious = np.asarray(jax.jit(ops.box_iou)(boxes[:, None], boxes))

    kept = compute_kept_indices(boxes, scores, threshold)

    is_suppressed = ((ious[kept] > np.float32(threshold)) & (scores[kept, None] > scores)).any(0)
    assert set(kept) == set(np.flatnonzero(~is_suppressed & (scores > -np.inf)))
    assert (np.diff(scores[kept]) < 0).all()


def test_nms_chain_of_overlaps_keeps_every_second_box():
    assert compute_kept_indices(BOX_CHAIN, -np.arange(300, dtype=np.float32), 0.5).tolist() == list(range(0, 300, 2))


def test_nms_nan_scores_keeps_no_box():
    assert compute_kept_indices(BOX_CHAIN, np.full(300, np.nan, np.float32), 0.5).size == 0
