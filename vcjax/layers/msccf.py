"""The multi-model semantic consistency cross-attention fusion (MSCCF) of MSPTF."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax.layers.dense import Dense, Mlp
from vcjax.layers.norm import LayerNorm
from vcjax.ops.precision import get_accumulation_dtype, upcast


class MSCCF(nn.Module):
    """Fusion of two feature maps by gated cross-attention over channels (MSPTF Eqs. 3 to 7).

    Each channel of the first feature map attends to the channels of the second. A gate weights the result more where
    the two differ. A residual connection, `LayerNorm` and a residual MLP follow.

    Attributes:
        mlp_ratio: Ratio of the MLP's hidden width to the channel count.
    """

    mlp_ratio: float = 4.0

    @nn.compact
    def __call__(self, x: jax.Array, other: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        """Fuse `other` into `x`.

        Args:
            x: `[batch, height, width, channels]`.
            other: `[batch, height, width, other_channels]`.
            mask: Optional `[batch, height, width]`, false at padding, which is excluded from the attention.

        Returns:
            A feature map with the shape and dtype of `x`.

        Raises:
            ValueError: If `x` and `other` differ in batch size, height or width.
        """
        if x.ndim != 4 or x.shape[:3] != other.shape[:3]:
            raise ValueError(
                "x and other must be NHWC feature maps with the same batch size, height and width; "
                f"got shapes {list(x.shape)} and {list(other.shape)}."
            )

        def project(name: str, source: jax.Array) -> jax.Array:
            return Dense(x.shape[-1], name=name)(source).reshape(x.shape[0], -1, x.shape[-1])

        is_valid = (jnp.ones(x.shape[:3], bool) if mask is None else mask).reshape(x.shape[0], -1)
        query = jnp.where(is_valid[..., None], project("query", x), 0)
        key = project("key", other)
        scores = jnp.einsum("npq,npk->nqk", query, key, preferred_element_type=get_accumulation_dtype(x))
        weights = jax.nn.softmax(scores / jnp.sqrt(is_valid.sum(1).clip(1))[:, None, None])  # Eq. 4
        attended = jnp.einsum("npk,nqk->npq", project("value", other), weights.astype(x.dtype))
        distance = jnp.square(upcast(project("gate_query", x) - project("gate_key", other))).mean(-1)  # Eq. 6
        gated = (jnp.tanh(distance)[..., None] * attended).astype(x.dtype).reshape(x.shape)
        y = LayerNorm(1e-5, name="norm")(x + gated)
        return y + Mlp(self.mlp_ratio, name="mlp")(y)
