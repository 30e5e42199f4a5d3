"""Fully connected layers."""

from collections.abc import Callable

import flax.linen as nn
import jax

from vcjax import ops
from vcjax.layers import initializers
from vcjax.layers.activations import gelu
from vcjax.layers.bias import add_bias
from vcjax.layers.dropout import Dropout


class Dense(nn.Module):
    """Linear layer from `[..., in_features]` to `[..., features]`, initialized like `torch.nn.Linear` by default.

    Attributes:
        features: Number of output features.
        kernel_init: Initializer of the kernel.
        bias_init: Initializer of the bias. The default is PyTorch's.
        use_bias: Whether to add a bias.
    """

    features: int
    kernel_init: initializers.Initializer = initializers.torch_default
    bias_init: initializers.Initializer | None = None
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.features))
        y = ops.matmul(x, kernel.astype(x.dtype))
        return add_bias(self, y, kernel, self.bias_init) if self.use_bias else y


def make_transformer_dense(features: int, name: str, use_bias: bool = True) -> Dense:
    """Create a `Dense` layer with the initializers of timm's transformers.

    Args:
        features: Number of output features.
        name: Module name.
        use_bias: Whether to add a bias.

    Returns:
        The layer.
    """
    return Dense(features, initializers.transformer_normal, nn.initializers.zeros, use_bias, name=name)


class Mlp(nn.Module):
    """Two-layer perceptron with GELU, from `[..., width]` to `[..., width]`.

    Attributes:
        ratio: Ratio of the hidden width to the input width.
        dropout: Dropout rate after the GELU and after the second layer.
        mixer: Optional function applied before the GELU. Modules that it creates become submodules of the MLP.
        kernel_init: Initializer of both kernels.
        bias_init: Initializer of both biases.
        use_bias: Whether both layers have a bias.
    """

    ratio: float = 4.0
    dropout: float = 0.0
    mixer: Callable[[jax.Array], jax.Array] | None = None
    kernel_init: initializers.Initializer = initializers.transformer_normal
    bias_init: initializers.Initializer = nn.initializers.zeros
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        width = x.shape[-1]
        x = Dense(int(width * self.ratio), self.kernel_init, self.bias_init, self.use_bias, name="fc1")(x)
        x = Dropout(self.dropout)(gelu(self.mixer(x) if self.mixer else x), train=train)
        x = Dense(width, self.kernel_init, self.bias_init, self.use_bias, name="fc2")(x)
        return Dropout(self.dropout)(x, train=train)
