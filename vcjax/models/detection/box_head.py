"""The R-CNN head, which classifies and regresses boxes."""

from typing import Literal

import flax.linen as nn
import jax

from vcjax.layers import BatchNorm, Conv, Dense, initializers
from vcjax.layers.activations import relu
from vcjax.models.base import ClassAxis
from vcjax.ops.precision import upcast

CLASS_AXES = {"scores": ClassAxis(1, has_background=True), "offsets": ClassAxis(4)}
"""The layers of `BoxHead` whose shapes depend on the class count."""


class BoxHead(nn.Module):
    """Predicts class logits and per-class box offsets from pooled box features.

    Attributes:
        num_classes: Number of classes, not counting the background.
        architecture: `dense` for two dense layers, or `conv` for four convolutions and one dense layer.
        width: Number of features of each dense layer.
    """

    num_classes: int
    architecture: Literal["dense", "conv"] = "dense"
    width: int = 1024

    @nn.compact
    def __call__(
        self, box_features: jax.Array, valid: jax.Array, *, train: bool = False
    ) -> tuple[jax.Array, jax.Array]:
        """Classify and regress boxes.

        Args:
            box_features: `[batch, boxes, 7, 7, channels]` output of `pool_rois`.
            valid: `[batch, boxes]` mask of the boxes that contribute to BatchNorm statistics.
            train: Whether to run in training mode.

        Returns:
            Float32 logits `[batch, boxes, num_classes + 1]`, with the background last, and float32 offsets
            `[batch, boxes, num_classes, 4]`.
        """
        conv_count, dense_count = (4, 1) if self.architecture == "conv" else (0, 2)
        x = box_features.reshape(-1, *box_features.shape[2:])
        for layer in range(1, conv_count + 1):
            x = Conv(x.shape[-1], 3, kernel_init=initializers.kaiming_fan_out, name=f"conv{layer}")(x)
            x = relu(BatchNorm(name=f"norm{layer}")(x, train=train, mask=valid.ravel()))
        x = x.reshape(*valid.shape, -1)
        for layer in range(1, dense_count + 1):
            x = relu(Dense(self.width, name=f"fc{layer}")(x))
        zeros = nn.initializers.zeros
        logits = Dense(self.num_classes + 1, nn.initializers.normal(0.01), zeros, name="scores")(upcast(x))
        offsets = Dense(4 * self.num_classes, nn.initializers.normal(0.001), zeros, name="offsets")(upcast(x))
        return logits, offsets.reshape(*valid.shape, self.num_classes, 4)
