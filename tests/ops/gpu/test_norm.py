"""Tests of the GPU normalization kernels, run on the CPU, against Flax's layers."""

import functools

import flax.linen as nn
import jax
import numpy as np
import pytest

from tests.helpers import sample_normal
from tests.ops.references import assert_all_close, make_cotangent
from tests.ops.targets import GPU, assert_matches_on_gpu, sample_bfloat16
from vcjax import ops
from vcjax.ops import dispatch, norm

SCALE = sample_normal(8, seed=1)
BIAS = sample_normal(8, seed=2)


def apply_batch_norm(x, scale, bias):
    return norm.batch_norm(x.reshape(-1, x.shape[-1]), scale, bias, 1e-5)[0].reshape(x.shape)


def apply_flax_module(module, x, scale, bias):
    return module.apply({"params": {"scale": scale, "bias": bias}}, x, mutable="batch_stats")[0]


def compute_derivatives(normalize, x):
    """Return the output, the VJPs of all arguments, and the JVP with respect to the scale and the bias."""

    @jax.jit
    def differentiate(x, scale, bias, cotangent):
        output, vjp = jax.vjp(normalize, x, scale, bias)
        _, tangent = jax.jvp(functools.partial(normalize, x), (scale, bias), (bias, scale))
        return output, vjp(cotangent), tangent

    return differentiate(x, SCALE, BIAS, make_cotangent(x.shape))


@pytest.mark.parametrize("row_count", [6, 2500])
@pytest.mark.parametrize(
    ("normalize", "flax_module"),
    [
        (apply_batch_norm, nn.BatchNorm(use_running_average=False, epsilon=1e-5)),
        (functools.partial(norm.layer_norm, epsilon=1e-5), nn.LayerNorm(1e-5)),
        (functools.partial(norm.group_norm, groups=2, epsilon=1e-5), nn.GroupNorm(2, epsilon=1e-5)),
    ],
    ids=["batch", "layer", "group"],
)
def test_norm_bfloat16_derivatives_match_flax(normalize, flax_module, row_count):
    x = sample_bfloat16(2, row_count, 8, mean=3)
    with dispatch.use_target(GPU):
        output, gradients, tangent = compute_derivatives(normalize, x)
    expected_output, expected_gradients, expected_tangent = compute_derivatives(
        functools.partial(apply_flax_module, flax_module), x.astype(np.float32)
    )
    assert_all_close(gradients, expected_gradients, 1e-2)
    # These two results are not rounded to bfloat16, so they have float32 accuracy.
    assert_all_close([output, tangent], [expected_output, expected_tangent], 1e-3)


def test_batch_norm_sharded_batch_matches_whole_batch():
    def normalize_shards(x, scale, bias):
        normalize = jax.vmap(apply_batch_norm, (0, None, None), axis_name=ops.BATCH_AXIS)
        return normalize(x.reshape(3, 4, 8), scale, bias).reshape(x.shape)

    x = sample_bfloat16(12, 8, mean=1)
    assert_matches_on_gpu(normalize_shards, apply_batch_norm, x, SCALE, BIAS, tolerance=1e-2)
