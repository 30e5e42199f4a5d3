"""Tests of the normalization layers against Flax's layers and NumPy."""

import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import sample_normal
from vcjax import layers, ops


@pytest.mark.parametrize(
    ("layer", "flax_layer", "options"),
    [
        (layers.LayerNorm(), nn.LayerNorm(1e-6), {}),
        (layers.GroupNorm(4), nn.GroupNorm(4, epsilon=1e-5), {}),
        (layers.BatchNorm(), nn.BatchNorm(use_running_average=False), {"train": True}),
    ],
    ids=["layer", "group", "batch"],
)
def test_norm_value_and_gradients_match_flax(layer, flax_layer, options):
    x, weights = sample_normal(3, 5, 4, 8) * 2 + 1, sample_normal(3, 5, 4, 8, seed=1)
    params = {"scale": sample_normal(8, seed=2), "bias": sample_normal(8, seed=3)}

    def differentiate(module, **options):
        def compute_loss(params, x):
            return (module.apply({"params": params}, x, mutable="batch_stats", **options)[0] * weights).sum()

        return jax.jit(jax.value_and_grad(compute_loss, (0, 1)))(params, x)

    chex.assert_trees_all_close(differentiate(layer, **options), differentiate(flax_layer), atol=1e-4)


def test_batch_norm_sharded_batch_with_large_mean_tracks_unbiased_global_statistics():
    x, layer = sample_normal(8, 3, 4) + 1000, layers.BatchNorm()
    variables = jax.jit(functools.partial(layer.init, train=True))(jax.random.key(0), x)
    np.testing.assert_array_equal(variables["batch_stats"]["mean"], 0)

    apply_layer = functools.partial(layer.apply, variables, train=True, mutable=True)
    output, updated = jax.device_get(jax.jit(jax.vmap(apply_layer, axis_name=ops.BATCH_AXIS))(x.reshape(4, 2, 3, 4)))
    rows = x.reshape(-1, 4).astype(np.float64)
    np.testing.assert_allclose(output.reshape(-1, 4), (rows - rows.mean(0)) / rows.std(0), atol=1e-3)
    np.testing.assert_allclose(updated["batch_stats"]["mean"][0], 0.1 * rows.mean(0), rtol=1e-5)
    np.testing.assert_allclose(updated["batch_stats"]["var"][0], 0.9 + 0.1 * rows.var(0, ddof=1), rtol=1e-5)


def test_batch_norm_hessian_matches_flax():
    variables = {"params": {"scale": np.ones(4, np.float32), "bias": np.zeros(4, np.float32)}}

    def compute_hessian(module, **options):
        def compute_loss(x):
            return jnp.sin(module.apply(variables, x, mutable="batch_stats", **options)[0]).sum()

        return jax.jit(jax.hessian(compute_loss))(sample_normal(6, 3, 4))

    actual = compute_hessian(layers.BatchNorm(), train=True)
    chex.assert_trees_all_close(actual, compute_hessian(nn.BatchNorm(use_running_average=False)), atol=1e-5)
