"""cuDNN's fused attention."""

import einops
import jax
import jax.numpy as jnp

_MAX_HEAD_WIDTH = 128
_MAX_GRID_SIZE = 65535  # Limit of a CUDA launch grid, which has one axis for the batch and one for the heads.
_BIAS_ALIGNMENT = 8  # Aligns rows to 16 bytes.
_MASKED_SCORE = -30000.0  # Finite in float16.


def supports_attention(query: jax.Array, value: jax.Array, bias: jax.Array | None) -> bool:
    """Return whether cuDNN's kernel supports the dtype and the shapes of these arguments."""
    width = query.shape[-1]
    return (
        query.dtype.itemsize == 2
        and width % 8 == 0
        and width == value.shape[-1] <= _MAX_HEAD_WIDTH
        and query.shape[1] > 1
        and len(query) <= _MAX_GRID_SIZE
        and (bias is None or len(bias) * query.shape[2] <= _MAX_GRID_SIZE)
    )


def attention(query: jax.Array, key: jax.Array, value: jax.Array, bias: jax.Array | None) -> jax.Array:
    """Compute scaled dot-product attention with cuDNN.

    JAX cannot differentiate the cuDNN call for an odd sequence length, so the tokens are padded.

    Args:
        query: `[batch, queries, heads, head_width]`, in a 16-bit dtype.
        key: `[batch, keys, heads, head_width]`.
        value: `[batch, keys, heads, head_width]`.
        bias: Optional `[windows, heads, queries, keys]` term added to the scores. It is tiled along the batch axis.

    Returns:
        An array with the shape and dtype of `query`.
    """
    query_count, key_count = query.shape[1], key.shape[1]
    multiple = 2 if bias is None else _BIAS_ALIGNMENT
    inputs = [jnp.pad(x, ((0, 0), (0, -x.shape[1] % multiple), (0, 0), (0, 0))) for x in (query, key, value)]
    if bias is None:
        lengths = jnp.full(len(key), key_count, jnp.int32) if key_count % multiple else None
        output = jax.nn.dot_product_attention(*inputs, key_value_seq_lengths=lengths, implementation="cudnn")
        return output[:, :query_count]
    # cuDNN broadcasts a single bias over the batch, so merge the window axis into the head axis.
    window_count = len(bias)
    bias = jnp.broadcast_to(bias, (window_count, query.shape[2], query_count, key_count)).astype(query.dtype)
    query, key, value = (einops.rearrange(x, "(b w) t h d -> b t (w h) d", w=window_count) for x in inputs)
    bias = jnp.pad(bias, ((0, 0), (0, 0), (0, -query_count % multiple), (0, 0)))
    bias = jnp.pad(bias, ((0, 0), (0, 0), (0, 0), (0, -key_count % multiple)), constant_values=_MASKED_SCORE)
    bias = bias.reshape(1, -1, *bias.shape[2:])
    output = jax.nn.dot_product_attention(query, key, value, bias, implementation="cudnn")
    return einops.rearrange(output[:, :query_count], "b t (w h) d -> (b w) t h d", w=window_count)
