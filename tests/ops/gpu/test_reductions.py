"""Tests of the two-kernel row reductions against NumPy."""

import jax
import numpy as np
import pytest

from tests.helpers import compute_relative_error, sample_normal
from vcjax.ops.gpu import reductions


@pytest.mark.parametrize("row_count", [1, 2048, 2053, 6304])
def test_broadcast_rows_gradient_equals_sum_rows(row_count):
    arrays = [sample_normal(2, row_count, 3, seed=seed) for seed in range(2)]
    vectors = [array[:, 0] for array in arrays]

    @jax.jit
    def broadcast_and_sum(vectors, arrays):
        broadcast, vjp = jax.vjp(lambda *vectors: list(reductions.broadcast_rows(vectors, row_count)), *vectors)
        return broadcast, vjp(arrays), reductions.sum_rows(arrays)

    broadcast, gradients, sums = broadcast_and_sum(vectors, arrays)
    np.testing.assert_array_equal(broadcast, np.broadcast_to(np.stack(vectors)[:, :, None], np.shape(arrays)))
    expected = np.sum(arrays, 2, np.float64)
    assert compute_relative_error(gradients, expected) < 1e-5
    assert compute_relative_error(sums, expected) < 1e-5
