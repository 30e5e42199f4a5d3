"""Layers that take a mask give the same result with padding as without it."""

import functools

import jax
import numpy as np

from tests.helpers import compute_relative_error, randomize_variables, sample_normal
from vcjax.layers import MSCCF, BatchNorm


def test_msccf_masked_columns_do_not_affect_output():
    layer, x, other = MSCCF(), sample_normal(2, 5, 6, 8), sample_normal(2, 5, 6, 12, seed=1)
    variables = randomize_variables(jax.eval_shape(layer.init, jax.random.key(0), x, other))
    apply = jax.jit(functools.partial(layer.apply, variables))
    mask = np.broadcast_to(np.arange(6) < 4, (2, 5, 6))

    actual = np.asarray(apply(x, other, mask))[:, :, :4]
    expected = apply(x[:, :, :4], other[:, :, :4])

    assert compute_relative_error(actual, expected) < 1e-5


def test_batch_norm_masked_examples_do_not_affect_output_or_statistics():
    layer, x = BatchNorm(), sample_normal(2, 5, 6, 8)
    variables = randomize_variables(jax.eval_shape(layer.init, jax.random.key(0), x))
    apply = jax.jit(functools.partial(layer.apply, variables, train=True, mutable=["batch_stats"]))

    actual, actual_updates = jax.device_get(apply(x, mask=np.array([True, False])))
    expected, expected_updates = apply(x[:1])

    assert compute_relative_error(actual[:1], expected) < 1e-5
    assert max(jax.tree.leaves(jax.tree.map(compute_relative_error, actual_updates, expected_updates))) < 1e-5
