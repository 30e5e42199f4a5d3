"""Multi-head self-attention and transformer encoder blocks."""

import dataclasses
from collections.abc import Callable
from typing import Any

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax import ops
from vcjax.layers import initializers
from vcjax.layers.dense import Dense, Mlp
from vcjax.layers.dropout import Dropout, DropPath
from vcjax.layers.norm import LayerNorm
from vcjax.ops.precision import broadcast_and_cast

FeatureHook = Callable[[jax.Array], jax.Array]


def split_heads(x: jax.Array, heads: int, projection_count: int = 1) -> list[jax.Array]:
    """Split fused projections, and split each projection into attention heads.

    Args:
        x: `[batch, ..., projection_count * width]`. The middle axes are flattened into tokens.
        heads: Number of attention heads.
        projection_count: Number of projections in `x`, such as 3 for query, key and value.

    Returns:
        `projection_count` arrays `[batch, tokens, heads, width / heads]`.

    Raises:
        ValueError: If `heads` is not a positive divisor of the width.
    """
    width = x.shape[-1] // projection_count
    if heads < 1 or width % heads:
        raise ValueError(f"width={width} does not divide into {heads} heads; heads must be a positive divisor of it.")
    projections = jnp.split(x, projection_count, axis=-1)
    return [einops.rearrange(projection, "b ... (h d) -> b (...) h d", h=heads) for projection in projections]


class SelfAttention(nn.Module):
    """Multi-head self-attention (IND-ViT Eqs. 2 to 7).

    Attributes:
        heads: Number of attention heads.
        qkv_bias: Whether the query, key and value projections have a bias.
        proj_bias: Whether the output projection has a bias.
        kernel_init: Initializer of the projection kernels.
    """

    heads: int
    qkv_bias: bool = True
    proj_bias: bool = True
    kernel_init: initializers.Initializer = initializers.transformer_normal

    @nn.compact
    def __call__(
        self, x: jax.Array, bias: jax.Array | None = None, *, first_only: bool = False
    ) -> tuple[jax.Array, jax.Array]:
        """Apply self-attention.

        Args:
            x: `[batch, tokens, width]`.
            bias: Optional `[1, heads, tokens, tokens]` term added to the attention scores.
            first_only: Whether to compute the output of the first token only, `[batch, 1, width]`.

        Returns:
            The output `[batch, tokens, width]`, and the first token's attention weights `[batch, heads, tokens]`.
            The weights do not include `bias`. Under `jit` they are computed only if they are used.
        """
        width, zeros = x.shape[-1], nn.initializers.zeros
        qkv = Dense(3 * width, self.kernel_init, zeros, self.qkv_bias, name="qkv")(x)
        query, key, value = split_heads(qkv, self.heads, 3)
        if first_only:
            x, query = x[:, :1], query[:, :1]
            bias = None if bias is None else bias[:, :, :1]
        attended = ops.attention(query, key, value, bias).reshape(x.shape)
        output = Dense(width, self.kernel_init, zeros, self.proj_bias, name="proj")(attended)
        return output, ops.compute_first_query_weights(query, key)


class TransformerBlock(nn.Module):
    """Pre-norm residual attention and MLP on `[batch, ..., width]`. Subclasses implement `_attend`.

    Attributes:
        heads: Number of attention heads.
        mlp_ratio: Ratio of the MLP's hidden width to the token width.
        dropout: Dropout rate after the attention and in the MLP.
        drop_path: Stochastic depth rate.
        epsilon: Epsilon of both `LayerNorm` layers.
        layer_scale: Initial value of the LayerScale gains (Touvron et al., 2021), or None to disable LayerScale.
    """

    heads: int
    mlp_ratio: float = 4.0
    dropout: float = 0.0
    drop_path: float = 0.0
    epsilon: float = 1e-6
    layer_scale: float | None = dataclasses.field(default=None, kw_only=True)

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        return self._add_branches(x, self._attend(self._apply_norm(1, x)), train)

    def _attend(self, x: jax.Array) -> jax.Array:
        """Apply the block's attention layer to the normalized input."""
        raise NotImplementedError

    @nn.nowrap
    def _add_branches(self, x: jax.Array, attended: jax.Array, train: bool) -> jax.Array:
        """Add the attention's output `attended` to `x`, then add the MLP branch."""
        y = self._apply_layer_scale(1, Dropout(self.dropout)(attended, train=train))
        x += DropPath(self.drop_path)(y, train=train)
        y = self._apply_layer_scale(2, self._make_mlp()(self._apply_norm(2, x), train=train))
        return x + DropPath(self.drop_path)(y, train=train)

    @nn.nowrap
    def _apply_layer_scale(self, branch: int, x: jax.Array) -> jax.Array:
        if self.layer_scale is None:
            return x
        gain = self.param(f"gain{branch}", nn.initializers.constant(self.layer_scale), x.shape[-1:])
        return x * broadcast_and_cast(x, gain)

    @nn.nowrap
    def _apply_norm(self, branch: int, x: jax.Array) -> jax.Array:
        return LayerNorm(self.epsilon, name=f"norm{branch}")(x)

    @nn.nowrap
    def _make_mlp(self, **options: Any) -> Mlp:
        return Mlp(self.mlp_ratio, self.dropout, **options, name="mlp")


class EncoderBlock(TransformerBlock):
    """The encoder block of a ViT: pre-norm residual `SelfAttention` and `Mlp` (IND-ViT Eqs. 8 to 10).

    Attributes:
        qkv_bias: Whether the query, key and value projections have a bias.
    """

    qkv_bias: bool = True

    @nn.compact
    def __call__(  # type: ignore[override]
        self, x: jax.Array, *, train: bool = False, tap: FeatureHook = lambda x: x, first_only: bool = False
    ) -> tuple[jax.Array, jax.Array]:
        """Apply the block.

        Args:
            x: `[batch, tokens, width]`.
            train: Whether to apply dropout and stochastic depth.
            tap: Hook applied to the attention's normalized input. Models use it to record that input as a feature.
            first_only: Whether to compute the output of the first token only, `[batch, 1, width]`.

        Returns:
            The output `[batch, tokens, width]`, and the first token's attention weights `[batch, heads, tokens]`.
        """
        self_attention = SelfAttention(self.heads, self.qkv_bias, name="attn")
        attended, class_attention = self_attention(tap(self._apply_norm(1, x)), first_only=first_only)
        return self._add_branches(x[:, :1] if first_only else x, attended, train), class_attention
