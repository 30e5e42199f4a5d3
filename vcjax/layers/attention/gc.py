"""Global context block (Cao et al., 2019)."""

import flax.linen as nn
import jax

from vcjax.layers import initializers
from vcjax.layers.activations import relu
from vcjax.layers.attention.gating import SPATIAL_AXES, compute_bottleneck_width, upcast_feature_map
from vcjax.layers.dense import Dense
from vcjax.layers.norm import LayerNorm
from vcjax.ops.precision import broadcast_and_cast


class GC(nn.Module):
    """Softmax attention pooling, whose transformed result is added to every pixel. It is initialized to the identity.

    Attributes:
        reduction: Reduction ratio of the bottleneck.
    """

    reduction: int = 16

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        upcast_x = upcast_feature_map(x)
        channels, zeros = x.shape[-1], nn.initializers.zeros
        logits = Dense(1, initializers.kaiming_fan_in, zeros, name="mask")(upcast_x)
        context = (nn.softmax(logits, axis=SPATIAL_AXES) * upcast_x).sum(SPATIAL_AXES, keepdims=True)
        hidden = Dense(compute_bottleneck_width(channels, self.reduction), name="reduce")(context)
        hidden = relu(LayerNorm(1e-5, name="norm")(hidden))
        return x + broadcast_and_cast(x, Dense(channels, zeros, zeros, name="expand")(hidden))
