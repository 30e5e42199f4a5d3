"""Relation-aware global attention (Zhang et al., 2020)."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax.layers import initializers
from vcjax.layers.attention.gating import apply_gate, compute_bottleneck_width, upcast_feature_map
from vcjax.layers.conv import ConvNormAct


class _RelationLogits(nn.Module):
    """Maps `[batch, nodes, features]` to `[batch, nodes, 1]` logits, from the pairwise affinities of the nodes."""

    reduction: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        projection = functools.partial(ConvNormAct, kernel_init=initializers.torch_default)
        relation_width = compute_bottleneck_width(x.shape[1], self.reduction)
        embedding_width = compute_bottleneck_width(x.shape[2], self.reduction)
        hidden_width = compute_bottleneck_width(relation_width + 1, self.reduction)
        x = x[:, None]
        theta = projection(embedding_width, name="theta")(x, train=train)
        phi = projection(embedding_width, name="phi")(x, train=train)
        node_embedding = projection(embedding_width, name="own")(x, train=train)
        affinity = theta @ phi.mT
        relations = jnp.concatenate([affinity, affinity.mT], axis=-1)
        relations = projection(relation_width, name="relations")(relations, train=train)
        hidden = jnp.concatenate([node_embedding.mean(-1, keepdims=True), relations], axis=-1)
        hidden = projection(hidden_width, name="reduce")(hidden, train=train)
        return projection(1, activation=None, name="score")(hidden, train=train)[:, 0]


class RGA(nn.Module):
    """Spatial attention from the relations between all pixels, then channel attention from those between all channels.

    The parameter shapes depend on the feature map's size. Time and memory are quadratic in the number of pixels.

    Attributes:
        reduction: Reduction ratio of every embedding and bottleneck.
    """

    reduction: int = 8

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        pixels = upcast_feature_map(x).reshape(x.shape[0], -1, x.shape[-1])
        pixels = apply_gate(pixels, _RelationLogits(self.reduction, name="spatial")(pixels, train))
        pixels = apply_gate(pixels, _RelationLogits(self.reduction, name="channel")(pixels.mT, train).mT)
        return pixels.reshape(x.shape).astype(x.dtype)
