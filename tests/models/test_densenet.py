"""DenseNet's reuse of batch statistics between layers."""

import functools

import chex
import jax

from tests.helpers import randomize_variables, sample_normal
from vcjax import ops
from vcjax.models.densenet import DenseBlock


def test_dense_block_sharded_batch_matches_whole_batch():
    block, x = DenseBlock(depth=2, growth=4), sample_normal(4, 5, 6, 8)
    variables = randomize_variables(jax.eval_shape(block.init, jax.random.key(0), x))
    apply = functools.partial(block.apply, variables, train=True, mutable=["batch_stats"])

    expected_output, expected_updates = jax.jit(apply)(x)
    outputs, updates = jax.device_get(jax.jit(jax.vmap(apply, axis_name=ops.BATCH_AXIS))(x.reshape(2, 2, 5, 6, 8)))

    chex.assert_trees_all_close(outputs.reshape(expected_output.shape), expected_output, atol=1e-5)
    chex.assert_trees_all_close(jax.tree.map(lambda shards: shards[0], updates), expected_updates, atol=1e-5)
