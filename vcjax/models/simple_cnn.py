"""Convolutional networks without residual connections: a small CNN, and AlexNet and VGG following torchvision."""

from typing import Any

import flax.linen as nn
import jax

from vcjax import ops
from vcjax.layers import Conv, ConvNormAct, Dense, Dropout, initializers
from vcjax.layers.activations import relu
from vcjax.models.base import Features, check_min_size
from vcjax.models.classifier import Classifier

# The channels, kernel size, stride and padding of each convolution.
_ALEXNET_CONVOLUTIONS = ((64, 11, 4, 2), (192, 5, 1, 2), (384, 3, 1, 1), (256, 3, 1, 1), (256, 3, 1, 1))
_VGG_CONV_INIT: dict[str, Any] = {"kernel_init": initializers.kaiming_fan_out, "bias_init": nn.initializers.zeros}
_VGG_DENSE_INIT: dict[str, Any] = {"kernel_init": nn.initializers.normal(0.01), "bias_init": nn.initializers.zeros}


class CNN(Classifier):
    """A small baseline whose stages each apply a 3x3 convolution, BatchNorm, ReLU and 2x2 max pooling.

    `features` returns `stage1`, `stage2` and so on, `embedding` and `logits`.

    Attributes:
        widths: Number of channels of each stage.
        dropout: Dropout rate on the embedding.
    """

    widths: tuple[int, ...] = (32, 64, 128)
    dropout: float = 0.0

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        check_min_size(images, 2 ** len(self.widths))
        features: Features = {}
        x = images
        for stage, width in enumerate(self.widths, 1):
            name = f"stage{stage}"
            x = ConvNormAct(width, 3, activation=None, kernel_init=initializers.torch_default, name=name)(
                x, train=train
            )
            x = self._record_feature(features, name, relu(ops.max_pool(x, 2, 2)))
        return features | self._pool_and_classify(x, self.dropout, train)


class AlexNet(Classifier):
    """AlexNet (Krizhevsky, 2014).

    `features` returns `stage1` to `stage5`, `embedding` and `logits`.

    Attributes:
        hidden: Width of the two hidden dense layers.
        dropout: Dropout rate before each hidden dense layer.
    """

    hidden: int = 4096
    dropout: float = 0.5

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        check_min_size(images, 63)
        features: Features = {}
        x = images
        for stage, conv_args in enumerate(_ALEXNET_CONVOLUTIONS, 1):
            x = relu(Conv(*conv_args, use_bias=True, name=f"conv{stage}")(x))
            x = self._record_feature(features, f"stage{stage}", x)
            if stage in (1, 2, 5):
                x = ops.max_pool(x, 3, 2)
        x = Dropout(self.dropout)(ops.adaptive_avg_pool(x, 6), train=train)
        x = relu(Conv(self.hidden, 6, 6, padding=0, use_bias=True, name="fc1")(x))[:, 0, 0]
        x = relu(Dense(self.hidden, name="fc2")(Dropout(self.dropout)(x, train=train)))
        return features | self._classify(x, dropout=0, train=train)


class VGG(Classifier):
    """VGG (Simonyan and Zisserman, 2015).

    `features` returns `stage1` to `stage5`, `embedding` and `logits`.

    Attributes:
        depths: Number of convolutions in each stage.
        width: Number of channels of the first stage. Each later stage doubles it, up to a factor of 8.
        hidden: Width of the two hidden dense layers.
        dropout: Dropout rate after each hidden dense layer.
    """

    depths: tuple[int, ...] = (1, 1, 2, 2, 2)
    width: int = 64
    hidden: int = 4096
    dropout: float = 0.5

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        check_min_size(images, 2 ** len(self.depths))
        features: Features = {}
        x = images
        conv_count = 0
        for stage, depth in enumerate(self.depths, 1):
            width = self.width * 2 ** min(stage - 1, 3)
            for _ in range(depth):
                conv_count += 1
                x = relu(Conv(width, 3, padding=1, use_bias=True, name=f"conv{conv_count}", **_VGG_CONV_INIT)(x))
            x = ops.max_pool(self._record_feature(features, f"stage{stage}", x), 2, 2)
        x = ops.adaptive_avg_pool(x, 7)
        x = relu(Conv(self.hidden, 7, 7, padding=0, use_bias=True, name="fc1", **_VGG_DENSE_INIT)(x))[:, 0, 0]
        x = relu(Dense(self.hidden, name="fc2", **_VGG_DENSE_INIT)(Dropout(self.dropout)(x, train=train)))
        return features | self._classify(x, self.dropout, train, **_VGG_DENSE_INIT)
