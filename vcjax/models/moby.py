"""The networks of MoBY (Xie et al., 2021), which pre-fine-tunes the Swin backbone of MSPTF."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import PositiveInt

from vcjax.layers import BatchNorm, Dense
from vcjax.layers.activations import relu
from vcjax.models.base import Model
from vcjax.models.classifier import Classifier
from vcjax.models.swin import Swin

MEMORY_COLLECTION = "memory"
"""The variable collection with the target network's weights (`target`) and its past keys for each view (`queues`)."""
TARGET_SUBMODULES = ("encoder", "projector")
"""The submodules of the online network that the target network has a copy of."""


class Projector(nn.Module):
    """A two-layer MLP with BatchNorm and ReLU.

    Attributes:
        hidden: Number of hidden features.
        features: Number of output features.
    """

    hidden: int
    features: int

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        x = Dense(self.hidden, name="fc1")(x)
        x = relu(BatchNorm(name="norm")(x, train=train))
        return Dense(self.features, name="fc2")(x)


class MoBY(Model):
    """MoBY's online network. The target network is `compute_keys`, applied with the target weights.

    Attributes:
        encoder: Any classifier. Its head is not used.
        hidden: Number of hidden features of the projector and the predictor.
        features: Number of output features of the projector and the predictor.
        queue: Number of negative keys that are stored for each view.
    """

    encoder: Classifier = Swin()
    hidden: PositiveInt = 4096
    features: PositiveInt = 256
    queue: PositiveInt = 4096

    def setup(self) -> None:
        self.projector = Projector(self.hidden, self.features)
        self.predictor = Projector(self.hidden, self.features)

    def __call__(self, images: jax.Array, *, train: bool = False) -> jax.Array:
        """Compute queries with the encoder, the projector and the predictor.

        Args:
            images: `[batch, height, width, 3]` normalized images.
            train: Whether to run in training mode.

        Returns:
            `[batch, features]` queries.
        """
        projections = self.projector(self.embed(images, train=train), train=train)
        queries = self.predictor(projections, train=train)
        if self.is_initializing():
            # The target weights start as zeros. The first training step copies the online weights into them, so they
            # include any checkpoint that is loaded after initialization.
            online_params = {name: self.variables["params"][name] for name in TARGET_SUBMODULES}
            self.put_variable(MEMORY_COLLECTION, "target", jax.tree.map(jnp.zeros_like, online_params))
            queues = jax.random.normal(self.make_rng("params"), (2, self.queue, self.features))
            self.put_variable(MEMORY_COLLECTION, "queues", queues / jnp.linalg.norm(queues, axis=-1, keepdims=True))
        return queries

    def compute_keys(self, images: jax.Array) -> jax.Array:
        """Compute keys with the encoder, without stochastic depth, and the projector, with batch statistics.

        Args:
            images: `[batch, height, width, 3]` normalized images.

        Returns:
            `[batch, features]` keys.
        """
        return self.projector(self.embed(images), train=True)

    def embed(self, images: jax.Array, *, train: bool = False) -> jax.Array:
        """Apply the encoder.

        Args:
            images: `[batch, height, width, 3]` normalized images.
            train: Whether to run in training mode.

        Returns:
            The encoder's `embedding` feature.
        """
        return self.encoder.features(images, train=train)["embedding"]
