"""Tests of the attention op against `jax.nn.dot_product_attention`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import compute_relative_error, compute_value_and_gradients, sample_normal
from tests.ops.references import assert_all_close
from tests.ops.targets import AMPERE_GPU, assert_matches_on_gpu, sample_bfloat16
from vcjax import ops

QUERY, KEY, VALUE = (sample_normal(2, 7, 3, 8, seed=seed) for seed in range(3))


@pytest.fixture(scope="module")
def expected_output_and_gradients():
    return jax.device_get(compute_value_and_gradients(jax.nn.dot_product_attention, QUERY, KEY, VALUE))


def test_attention_value_and_gradients_match_jax(expected_output_and_gradients):
    assert_all_close(compute_value_and_gradients(ops.attention, QUERY, KEY, VALUE), expected_output_and_gradients)


def test_first_query_weights_reproduce_first_output(expected_output_and_gradients):
    actual = np.einsum("bhk,bkhd->bhd", jax.jit(ops.compute_first_query_weights)(QUERY, KEY), VALUE)
    assert compute_relative_error(actual, expected_output_and_gradients[0][:, 0]) < 1e-5


@pytest.mark.parametrize(
    ("query_count", "key_count", "bias_shape"),
    [(7, 7, None), (8, 8, None), (7, 7, (1, 3)), (9, 9, (2, 3)), (8, 8, (2, 1)), (4, 13, (1, 3))],
)
def test_attention_cudnn_path_pads_and_masks_tokens(query_count, key_count, bias_shape, monkeypatch):
    """XLA's implementation replaces cuDNN's, which needs a GPU."""
    xla_attention, calls = jax.nn.dot_product_attention, []

    def record_call(query, key, value, bias=None, *, implementation, **options):
        calls.append((implementation, query.shape[1] % 2, key.shape[1] % 2, bias is None or len(bias) == 1))
        return xla_attention(query, key, value, bias, **options)

    def compute_reference(query, key, value, bias=None):
        tiled_bias = None if bias is None else jnp.tile(bias, (len(query) // len(bias), 1, 1, 1))
        return xla_attention(query, key, value, tiled_bias)

    monkeypatch.setattr(jax.nn, "dot_product_attention", record_call)
    token_counts = query_count, key_count, key_count
    arrays = [sample_bfloat16(4, count, 3, 8, seed=seed) for seed, count in enumerate(token_counts)]
    if bias_shape:
        arrays.append(sample_normal(*bias_shape, query_count, key_count, seed=3))
    assert_matches_on_gpu(ops.attention, compute_reference, *arrays, tolerance=2e-2, target=AMPERE_GPU)
    assert calls == [("cudnn", 0, 0, True)]
