"""The parameter initializers of PyTorch and timm, which differ from Flax's defaults."""

from typing import Any

import jax
from jax.nn import initializers

Initializer = jax.nn.initializers.Initializer

torch_default = initializers.variance_scaling(1 / 3, "fan_in", "uniform")
kaiming_fan_in = initializers.variance_scaling(2.0, "fan_in", "normal")
kaiming_fan_out = initializers.variance_scaling(2.0, "fan_out", "normal")
# timm truncates this distribution at ±2, which is 100 standard deviations and has no effect.
transformer_normal = initializers.normal(0.02)


def torch_bias(fan_in: int) -> Initializer:
    """Build PyTorch's default bias initializer.

    Args:
        fan_in: Number of inputs to each output of the layer.

    Returns:
        An initializer that samples uniformly between `±1 / sqrt(fan_in)`.
    """
    bound = fan_in**-0.5

    def initialize_bias(key: jax.Array, shape: Any, dtype: Any = None, out_sharding: Any = None) -> jax.Array:
        return jax.random.uniform(key, shape, dtype or "float32", -bound, bound)

    return initialize_bias
