"""Tests of the deformable convolution layer."""

import functools

import jax
import numpy as np
import pytest

from tests.helpers import compute_relative_error, sample_normal
from tests.ops.references import xla_conv2d
from vcjax import layers

LAYER = layers.DeformableConv(4, 3, stride=2, dilation=2, use_bias=True)
INPUT = sample_normal(2, 9, 8, 3)


@pytest.fixture(scope="module")
def output_and_variables():
    return jax.device_get(jax.jit(LAYER.init_with_output)(jax.random.key(0), INPUT))


def test_deformable_conv_at_initialization_matches_standard_conv(output_and_variables):
    actual, variables = output_and_variables
    params = variables["params"]
    expected = np.asarray(xla_conv2d(INPUT, params["kernel"], stride=2, padding=(2, 2), dilation=2)) + params["bias"]
    assert compute_relative_error(actual, expected) < 1e-5


def test_deformable_conv_zero_offsets_receive_gradient(output_and_variables):
    _, variables = output_and_variables
    gradients = jax.jit(jax.grad(lambda variables: LAYER.apply(variables, INPUT).sum()))(variables)
    assert np.asarray(gradients["params"]["offsets"]["bias"]).all()


def test_deformable_conv_under_shard_map_traces_value_and_jvp(output_and_variables):
    output, variables = output_and_variables
    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], "batch"), jax.P("batch")
    apply_sharded = jax.shard_map(functools.partial(LAYER.apply, variables), mesh=mesh, in_specs=spec, out_specs=spec)
    assert jax.eval_shape(apply_sharded, INPUT).shape == output.shape
    assert jax.eval_shape(lambda x: jax.jvp(apply_sharded, (x,), (x,))[1], INPUT).shape == output.shape
