"""Style-based recalibration module (Lee, Kim and Nam, 2019)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax.layers.attention.gating import SPATIAL_AXES, apply_gate, compute_sample_variance, upcast_feature_map
from vcjax.layers.norm import BatchNorm


class SRM(nn.Module):
    """Channel attention from a batch-normalized weighted sum of each channel's mean and standard deviation."""

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        upcast_x = upcast_feature_map(x)
        mean = upcast_x.mean(SPATIAL_AXES, keepdims=True)
        std = jnp.sqrt(compute_sample_variance(upcast_x - mean) + 1e-5)
        mean_weight, std_weight = self.param("kernel", nn.initializers.zeros, (2, x.shape[-1]))
        return apply_gate(x, BatchNorm(name="norm")(mean * mean_weight + std * std_weight, train=train))
