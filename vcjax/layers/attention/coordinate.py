"""Coordinate attention (Hou, Zhou and Feng, 2021)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax.layers.activations import hard_swish
from vcjax.layers.attention.gating import apply_gate, upcast_feature_map
from vcjax.layers.dense import Dense
from vcjax.layers.norm import BatchNorm


class CoordinateAttention(nn.Module):
    """Channel attention for every row and every column, computed from that row's or column's mean.

    Attributes:
        reduction: Reduction ratio of the bottleneck that rows and columns share. It keeps at least 8 channels.
    """

    reduction: int = 32

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        upcast_x = upcast_feature_map(x)
        _, height, _, channels = x.shape
        pooled = jnp.concatenate([upcast_x.mean(2), upcast_x.mean(1)], axis=1)
        hidden = Dense(max(channels // self.reduction, 8), name="reduce")(pooled)
        hidden = hard_swish(BatchNorm(name="norm")(hidden, train=train))
        rows, columns = jnp.split(hidden, [height], axis=1)
        x = apply_gate(x, Dense(channels, name="rows")(rows)[:, :, None])
        return apply_gate(x, Dense(channels, name="columns")(columns)[:, None])
