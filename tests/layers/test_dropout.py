"""Tests of dropout and stochastic depth."""

import functools

import jax
import numpy as np
import pytest

from vcjax import layers

ONES = np.ones((400, 5, 5), np.float32)


@pytest.mark.parametrize(("layer_class", "drops_examples"), [(layers.Dropout, False), (layers.DropPath, True)])
def test_dropout_in_training_zeroes_and_rescales(layer_class, drops_examples):
    apply_layer = jax.jit(functools.partial(layer_class(0.25).apply, train=True))
    actual = np.asarray(apply_layer({}, ONES, rngs={"dropout": jax.random.key(0)}))
    np.testing.assert_allclose(np.unique(actual), [0, 4 / 3])
    assert actual.mean() == pytest.approx(1, abs=0.1)
    is_constant_per_example = np.ptp(actual, axis=(1, 2)).max() == 0
    assert is_constant_per_example == drops_examples


def test_dropout_in_evaluation_is_identity():
    np.testing.assert_array_equal(layers.Dropout(0.25).apply({}, ONES), ONES)
