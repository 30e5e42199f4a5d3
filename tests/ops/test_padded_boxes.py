"""Box overlaps of padding, which has zero area."""

import jax
import numpy as np
import pytest

from vcjax import ops


@pytest.mark.parametrize("compute_overlap", [ops.box_iou, ops.box_giou])
def test_overlap_zero_padding_has_finite_value_and_gradient(compute_overlap):
    padding = np.zeros((1, 4), np.float32)
    value, gradient = jax.jit(jax.value_and_grad(lambda *boxes: compute_overlap(*boxes).sum()))(padding, padding)
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()
