"""The bias parameter of dense and convolutional layers."""

import flax.linen as nn
import jax

from vcjax.layers import initializers
from vcjax.ops.precision import broadcast_and_cast


def add_bias(
    module: nn.Module, y: jax.Array, kernel: jax.Array, bias_init: initializers.Initializer | None = None
) -> jax.Array:
    """Declare the parameter `bias` on a layer and add it to the layer's output.

    Args:
        module: The layer.
        y: Its output, `[..., features]`.
        kernel: Its kernel, `[..., features]`, which determines the fan-in.
        bias_init: Initializer of the bias. The default is PyTorch's for that fan-in.

    Returns:
        `y + bias`, in the dtype of `y`.
    """
    features = kernel.shape[-1]
    bias = module.param("bias", bias_init or initializers.torch_bias(kernel.size // features), (features,))
    return y + broadcast_and_cast(y, bias)
