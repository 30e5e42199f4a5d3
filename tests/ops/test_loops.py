"""Tests of `run_bounded_loop` through the box matcher that uses it."""

import chex
import jax
import numpy as np
import pytest

from tests.helpers import make_random_boxes
from tests.ops.targets import GPU
from vcjax.models.detection.matcher import match_boxes
from vcjax.ops import dispatch


@pytest.mark.parametrize(("box_count", "valid_count"), [(8, 0), (32, 11), (40, 35)])
def test_match_boxes_unrolled_matches_loop(box_count, valid_count):
    arrays = make_random_boxes(0, 50), make_random_boxes(1, box_count), np.arange(box_count) < valid_count
    match = jax.jit(lambda *arrays: match_boxes(*arrays, 0.3))
    with dispatch.use_target(GPU):
        actual = match(*arrays)
    chex.assert_trees_all_close(actual, match(*arrays), rtol=1e-6)
