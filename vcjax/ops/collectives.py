"""Collective operations over the global batch, which make results independent of the device count.

Under a `pmap`, `shard_map` or `vmap` whose axis is named `BATCH_AXIS`, these functions communicate along that axis.
Otherwise they treat their input as the global batch.
"""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

BATCH_AXIS = "batch"
Tree = TypeVar("Tree")


def get_device_count() -> int:
    """Return the number of devices that the batch is sharded over, or 1 outside a mapped `BATCH_AXIS`."""
    try:
        return lax.axis_size(BATCH_AXIS)
    except NameError:  # JAX raises NameError for an unbound axis name.
        return 1


def all_reduce_mean(tree: Tree) -> Tree:
    """Average a pytree over all devices.

    Args:
        tree: This device's arrays.

    Returns:
        A pytree of the same structure with the mean of each leaf.
    """
    return lax.pmean(tree, BATCH_AXIS) if get_device_count() > 1 else tree


def gather_batch(x: jax.Array) -> jax.Array:
    """Concatenate the shards of all devices.

    Args:
        x: This device's shard, `[local_batch, ...]`.

    Returns:
        `[global_batch, ...]`.
    """
    return lax.all_gather(x, BATCH_AXIS, tiled=True) if get_device_count() > 1 else x


def roll_global_batch(x: jax.Array) -> jax.Array:
    """Replace each example with its successor in the global batch, and the last example with the first.

    Args:
        x: This device's shard, `[local_batch, ...]`.

    Returns:
        This device's shard of the rolled batch, with the shape of `x`.
    """
    device_count = get_device_count()
    first_example = x[:1]
    if device_count > 1:
        permutation = [(source, (source - 1) % device_count) for source in range(device_count)]
        first_example = lax.ppermute(first_example, BATCH_AXIS, permutation)
    return jnp.concatenate([x[1:], first_example])


def make_example_keys(key: jax.Array, count: int) -> jax.Array:
    """Derive one PRNG key per example from the example's index in the global batch.

    Args:
        key: PRNG key, which must be the same on every device.
        count: Number of examples on this device.

    Returns:
        `[count]` keys.
    """
    first_index = lax.axis_index(BATCH_AXIS) * count if get_device_count() > 1 else 0
    return jax.vmap(jax.random.fold_in, in_axes=(None, 0))(key, first_index + jnp.arange(count))
