"""Tests of RoIAlign's GPU implementation. The parity tests compare the portable one with torchvision."""

import numpy as np

from tests.helpers import make_random_boxes, sample_normal
from tests.ops.targets import assert_matches_on_gpu
from vcjax import ops


def test_roi_align_on_gpu_matches_reference():
    boxes = make_random_boxes(0, 10, 70).reshape(2, 5, 4)
    levels = np.arange(10).reshape(2, 5) % 2

    def align(*maps):
        return ops.roi_align(maps, (4, 8), boxes, levels)

    assert_matches_on_gpu(align, align, sample_normal(2, 16, 14, 3), sample_normal(2, 8, 7, 3, seed=1))
