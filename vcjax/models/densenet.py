"""DenseNet (Huang et al., 2017), following the implementations of timm and torchvision."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import PositiveInt

from vcjax import ops
from vcjax.layers import BatchNorm, Conv, ConvNormAct, initializers
from vcjax.layers.activations import relu
from vcjax.layers.norm import NormalizedBatch, normalize_batch
from vcjax.models.base import Features, check_min_size
from vcjax.models.classifier import Classifier

_Conv = functools.partial(Conv, kernel_init=initializers.kaiming_fan_in)
_ConvNormAct = functools.partial(ConvNormAct, kernel_init=initializers.kaiming_fan_in)


class DenseBlock(nn.Module):
    """A sequence of layers that each read all previous channels and append new ones, followed by BatchNorm and ReLU.

    Attributes:
        depth: Number of layers.
        growth: Number of channels that each layer appends.
    """

    depth: int
    growth: int

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        # A channel has the same batch statistics in every layer that reads it, so it is standardized only once.
        def standardize_if_training(y: jax.Array) -> jax.Array | NormalizedBatch:
            return normalize_batch(y) if train else y

        def apply_norm_relu(y: jax.Array | NormalizedBatch, name: str) -> jax.Array:
            norm = BatchNorm(name=name)
            return relu(norm.finish(y) if isinstance(y, NormalizedBatch) else norm(y))

        def concatenate_channels(*arrays: jax.Array) -> jax.Array:
            return jnp.concatenate(arrays, axis=-1)

        concatenated = standardize_if_training(x)
        for layer in range(1, self.depth + 1):
            y = apply_norm_relu(concatenated, f"norm{layer}")
            y = _ConvNormAct(4 * self.growth, name=f"narrow{layer}")(y, train=train)
            y = _Conv(self.growth, 3, name=f"conv{layer}")(y)
            concatenated = jax.tree.map(concatenate_channels, concatenated, standardize_if_training(y))
        return apply_norm_relu(concatenated, "norm")


class DenseNet(Classifier):
    """Densely connected convolutional network.

    `features` returns `stem` (stride 4), `stage1` to `stage4` (strides 4 to 32), `embedding` and `logits`. The output
    of a stage is taken after the BatchNorm and ReLU that follow its dense block.

    Attributes:
        depths: Number of layers in each dense block.
        growth: Number of channels that each layer appends.
        dropout: Dropout rate on the embedding.
    """

    depths: tuple[int, int, int, int] = (6, 12, 48, 32)
    growth: PositiveInt = 32
    dropout: float = 0.0

    @nn.compact
    def maps(self, images: jax.Array, *, train: bool = False) -> list[jax.Array]:
        """Return the output of each stage."""
        return self._apply_stages(images, {}, train)

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        features: Features = {}
        x = self._apply_stages(images, features, train)[-1]
        return features | self._pool_and_classify(x, self.dropout, train, bias_init=nn.initializers.zeros)

    @nn.nowrap
    def _apply_stages(self, images: jax.Array, features: Features, train: bool) -> list[jax.Array]:
        check_min_size(images, 29)
        x = _ConvNormAct(2 * self.growth, 7, 2, activation=None, name="stem")(images, train=train)
        x = self._record_feature(features, "stem", relu(ops.max_pool(x, 3, 2, padding=1)))
        stage_outputs = []
        for stage, depth in enumerate(self.depths, 1):
            if stage > 1:
                x = _Conv(x.shape[-1] // 2, name=f"transition{stage - 1}")(x)
                x = ops.avg_pool(x, 2, 2)
            x = DenseBlock(depth, self.growth, name=f"stage{stage}")(x, train=train)
            x = self._record_feature(features, f"stage{stage}", x)
            stage_outputs.append(x)
        return stage_outputs
