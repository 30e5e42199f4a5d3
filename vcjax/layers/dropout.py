"""Dropout with one PRNG key per example, which makes the masks independent of how a batch is sharded."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax import ops


class Dropout(nn.Module):
    """Dropout on `[batch, ...]`: in training, zeroes random values and scales the rest by `1 / (1 - rate)`.

    Attributes:
        rate: Probability of dropping a value, in [0, 1).
    """

    rate: float

    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        if not 0 <= self.rate < 1:
            raise ValueError(f"A drop rate must be at least 0 and less than 1; got rate={self.rate}.")
        if not train or self.rate == 0:
            return x
        keep_probability = 1 - self.rate
        keys = ops.make_example_keys(self.make_rng("dropout"), len(x))
        mask = jax.vmap(lambda key: jax.random.bernoulli(key, keep_probability, self._get_mask_shape(x)))(keys)
        return jnp.where(mask, x / keep_probability, 0)

    def _get_mask_shape(self, x: jax.Array) -> tuple[int, ...]:
        return x.shape[1:]


class DropPath(Dropout):
    """Stochastic depth: drops a residual branch for entire examples.

    Attributes:
        rate: Probability of dropping an example's branch, in [0, 1).
    """

    def _get_mask_shape(self, x: jax.Array) -> tuple[int, ...]:
        return (1,) * (x.ndim - 1)


def compute_drop_path_rates(max_rate: float, depths: Sequence[int]) -> list[list[float]]:
    """Compute stochastic depth rates that increase linearly from 0 at the first block to `max_rate` at the last.

    Args:
        max_rate: Rate of the last block.
        depths: Number of blocks in each stage.

    Returns:
        For each stage, the rates of its blocks.
    """
    last_index = max(sum(depths) - 1, 1)
    rates = []
    for stage, depth in enumerate(depths):
        start = sum(depths[:stage])
        rates.append([max_rate * index / last_index for index in range(start, start + depth)])
    return rates
