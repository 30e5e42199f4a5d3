"""Base class of image classifiers."""

from typing import Any, ClassVar

import flax.linen as nn
import jax

from vcjax.layers import Dense, Dropout, LayerNorm, initializers
from vcjax.layers.dense import make_transformer_dense
from vcjax.models.base import PERTURBATIONS, ClassAxis, Features, Model, VariablePath
from vcjax.ops.cpu.chunking import map_in_chunks
from vcjax.ops.precision import upcast
from vcjax.preprocessing import Size

HEAD_NAMES = ("head", "head2")
"""Names of the dense layers that compute logits. A model that has both averages their logits."""
TRANSFORMER_HEAD_INIT: dict[str, Any] = {
    "kernel_init": initializers.transformer_normal,
    "bias_init": nn.initializers.zeros,
}
"""Initializers of a transformer's classification head, as keyword arguments of `Dense`."""


class Classifier(Model):
    """Base class of models that map images to float32 logits of shape `[batch, num_classes]`.

    With `num_classes=0` the model has no head and returns the embedding.
    """

    memory_bound: ClassVar[bool] = False
    """Whether memory bandwidth limits the model's speed, so that inference is faster on a few images at a time."""

    def __call__(self, images: jax.Array, *, train: bool = False) -> jax.Array:
        """Classify images.

        Args:
            images: `[batch, height, width, 3]` normalized images.
            train: Whether to apply dropout and stochastic depth, and to normalize with batch statistics.

        Returns:
            `[batch, num_classes]` logits, or the embedding if `num_classes` is 0.
        """
        output_name = "logits" if self.num_classes else "embedding"
        if train or not self.memory_bound or self._captures_intermediates():
            return self.features(images, train=train)[output_name]
        model, variables = self.unbind()

        def compute_output(chunk: jax.Array) -> jax.Array:
            features: Any = model.apply(variables, chunk, method="features")
            return features[output_name]

        return map_in_chunks(compute_output, self._validate_images(images))

    def features(self, images: jax.Array, *, train: bool = False) -> Features:
        """Compute the named intermediate outputs. Call it as `model.apply(variables, images, method="features")`.

        Args:
            images: `[batch, height, width, 3]` normalized images.
            train: Whether to run in training mode.

        Returns:
            Arrays by name. They include `embedding`, which is the input of the head, and `logits` if there is a head.
        """
        return self._forward(self._validate_images(images), train)

    def maps(self, images: jax.Array, *, train: bool = False) -> list[jax.Array]:
        """Compute the feature pyramid that a detector takes from its backbone.

        Args:
            images: `[batch, height, width, 3]` normalized images.
            train: Whether to run in training mode.

        Returns:
            `[batch, rows, columns, channels]` feature maps at strides 4, 8, 16 and 32.

        Raises:
            ValueError: If this model cannot be a detector's backbone.
        """
        raise ValueError(f"{type(self).__name__} has no feature pyramid, so it cannot be a detector's backbone.")

    @nn.nowrap
    def map_names(self, features: Features) -> list[str]:
        """List the spatial features that the logits depend on.

        Args:
            features: The result of the `features` method.

        Returns:
            The names of those features, from the input to the output.
        """
        return [name for name, feature in features.items() if feature.ndim == 4]

    @nn.nowrap
    def as_map(self, feature: jax.Array, image_size: Size) -> jax.Array:
        """Convert a spatial feature, which may be a token sequence, to a feature map.

        Args:
            feature: One of the features that `map_names` lists.
            image_size: (height, width) of the input images.

        Returns:
            The feature with shape `[batch, rows, columns, channels]`.
        """
        return feature

    @nn.nowrap
    def get_class_axis(self, path: VariablePath) -> ClassAxis | None:
        """Return one output per class for the variables of a head, and None for all others."""
        return ClassAxis() if path[1] in HEAD_NAMES else None

    def _forward(self, images: jax.Array, train: bool) -> Features:
        """Compute the result of `features` from validated images. Every subclass implements this method."""
        raise NotImplementedError

    @nn.nowrap
    def _captures_intermediates(self) -> bool:
        """Return whether this call creates variables, or records or perturbs features. None of these work in a loop."""
        if self.is_mutable_collection("params") or self.is_mutable_collection("intermediates"):
            return True
        return PERTURBATIONS in self.variables

    @nn.nowrap
    def _normalize_feature_maps(self, feature_maps: list[jax.Array], epsilon: float) -> list[jax.Array]:
        """Apply a LayerNorm to each feature map. The last one has the name, and so the weights, of the final norm."""
        names = [*(f"out_norm{stage}" for stage in range(1, len(feature_maps))), "norm"]
        return [LayerNorm(epsilon, name=name)(x) for name, x in zip(names, feature_maps, strict=True)]

    @nn.nowrap
    def _classify(self, embedding: jax.Array, dropout: float, train: bool, **head_options: Any) -> Features:
        """Return the `embedding` and `logits` features in at least float32. `head_options` configure the `Dense`."""
        embedding = upcast(embedding)
        if not self.num_classes:
            return {"embedding": embedding}
        head = Dense(self.num_classes, name="head", **head_options)
        return {"embedding": embedding, "logits": head(Dropout(dropout)(embedding, train=train))}

    @nn.nowrap
    def _pool_and_classify(self, x: jax.Array, dropout: float, train: bool, **head_options: Any) -> Features:
        """Apply global average pooling to the feature map `x`, and then `_classify`."""
        return self._classify(upcast(x).mean((1, 2)), dropout, train, **head_options)

    @nn.nowrap
    def _average_head_logits(self, embeddings: list[jax.Array], dropout: float, train: bool) -> jax.Array:
        """Apply one head to each of two embeddings, and return the mean of their logits."""
        first_logits, second_logits = (
            make_transformer_dense(self.num_classes, name)(Dropout(dropout)(embedding, train=train))
            for name, embedding in zip(HEAD_NAMES, embeddings, strict=True)
        )
        return (first_logits + second_logits) / 2
