"""Tests of the operations over the global batch."""

import jax
import numpy as np

from vcjax import ops


def make_key_data(count):
    return jax.random.key_data(ops.make_example_keys(jax.random.key(3), count))


def test_make_example_keys_sharded_batch_matches_whole_batch():
    actual = jax.jit(jax.vmap(lambda: make_key_data(3), axis_name=ops.BATCH_AXIS, axis_size=4))()
    expected = jax.jit(lambda: make_key_data(12))()
    np.testing.assert_array_equal(np.reshape(actual, (12, -1)), expected)
    assert len(np.unique(expected, axis=0)) == 12
