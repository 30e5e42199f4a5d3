"""Multi-head scaled dot-product attention."""

import jax
import jax.numpy as jnp

from vcjax.ops import dispatch
from vcjax.ops.cpu import attention as cpu_attention
from vcjax.ops.gpu import attention as gpu_attention
from vcjax.ops.precision import get_accumulation_dtype, upcast


def attention(query: jax.Array, key: jax.Array, value: jax.Array, bias: jax.Array | None = None) -> jax.Array:
    """Compute `softmax(query @ key.T / sqrt(head_width) + bias) @ value` for every head.

    Uses cuDNN's fused kernel if the device, the dtype and the shapes support it.

    Args:
        query: `[batch, queries, heads, head_width]`.
        key: `[batch, keys, heads, head_width]`.
        value: `[batch, keys, heads, value_width]`.
        bias: Optional `[windows, heads, queries, keys]` term added to the scores. It is tiled along the batch axis.

    Returns:
        `[batch, queries, heads, value_width]`, in the dtype of `value`.
    """
    if _uses_cudnn(query, value, bias):
        return gpu_attention.attention(query, key, value, bias)
    head_width = query.shape[-1]
    # A matmul with a float32 result has slow float32 gradients. Biased (windowed) attention therefore keeps the
    # input dtype, as it does under PyTorch's autocast.
    dtype = get_accumulation_dtype(query) if bias is None else query.dtype
    scores = upcast(jnp.einsum("bqhd,bkhd->bhqk", query * head_width**-0.5, key, preferred_element_type=dtype))
    if bias is not None:
        scores = (scores.reshape(-1, len(bias), *scores.shape[1:]) + bias).reshape(scores.shape)
    if dispatch.cpu_kernels_enabled():
        return cpu_attention.softmax_matmul(scores, value)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores).astype(value.dtype), value)


def compute_first_query_weights(query: jax.Array, key: jax.Array) -> jax.Array:
    """Compute the attention weights of the first query token.

    A fused kernel never materializes the attention matrix, and this single row is cheap to compute separately.

    Args:
        query: `[batch, queries, heads, head_width]`.
        key: `[batch, keys, heads, head_width]`.

    Returns:
        `[batch, heads, keys]`, in at least float32.
    """
    scores = jnp.einsum("bhd,bkhd->bhk", query[:, 0], key, preferred_element_type=get_accumulation_dtype(query))
    return jax.nn.softmax(scores * query.shape[-1] ** -0.5)


def _uses_cudnn(query: jax.Array, value: jax.Array, bias: jax.Array | None) -> bool:
    return (
        dispatch.cudnn_enabled()
        and (bias is None or dispatch.gpu_optimization_enabled("biased_attention"))
        and gpu_attention.supports_attention(query, value, bias)
    )
