"""Windowed self-attention on feature maps, as in Swin (Liu et al., 2021), ViTDet and UniFormer."""

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vcjax import ops
from vcjax.layers import initializers
from vcjax.layers.dense import make_transformer_dense
from vcjax.layers.positions import gather_window_bias
from vcjax.layers.transformer import TransformerBlock
from vcjax.preprocessing import Size

_MASKED_SCORE = -100.0  # Swin's bias between tokens that are in one window only because of the cyclic shift.


class WindowAttention(nn.Module):
    """Self-attention within non-overlapping windows of a `[batch, rows, columns, width]` feature map of any size.

    As in timm, incomplete windows are padded with zeros. The output has the shape of the input.

    Attributes:
        heads: Number of attention heads.
        window: Side length of a window, or None for global attention. A smaller feature map forms a single window.
        shifted: Whether to shift the windows cyclically by half their side length.
        relative_bias: Whether to learn a relative position bias.
    """

    heads: int
    window: int | None = None
    shifted: bool = False
    relative_bias: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        _, rows, columns, width = x.shape
        max_window = self.window or max(rows, columns)
        window = min(max_window, rows), min(max_window, columns)
        shift = tuple(max_window // 2 if self.shifted and length > max_window else 0 for length in (rows, columns))

        # To avoid projecting every padding token, pad after the projection, with the projection of a zero token.
        qkv_projection = make_transformer_dense(3 * width, "qkv")
        padding = (0, 0), (0, -rows % window[0]), (0, -columns % window[1])
        qkv = qkv_projection(jnp.roll(x, (-shift[0], -shift[1]), (1, 2)))
        qkv = jnp.pad(qkv, (*padding, (0, 0)))
        if qkv.shape[1:3] != (rows, columns):
            is_valid = jnp.pad(jnp.ones((1, rows, columns), bool), padding)
            qkv = jnp.where(is_valid[..., None], qkv, qkv_projection(jnp.zeros((1, width), x.dtype)))

        axis_sizes = {"r": qkv.shape[1] // window[0], "c": qkv.shape[2] // window[1], "i": window[0], "h": self.heads}
        query, key, value = (
            einops.rearrange(projection, "b (r i) (c j) (h d) -> (b r c) (i j) h d", **axis_sizes)
            for projection in jnp.split(qkv, 3, axis=-1)
        )
        bias = self._gather_position_bias(max_window, window) if self.relative_bias else None
        if any(shift):
            bias = _make_shift_mask(qkv.shape[1:3], window, shift) + (0 if bias is None else bias)
        attended = ops.attention(query, key, value, bias)
        attended = einops.rearrange(attended, "(b r c) (i j) h d -> b (r i) (c j) (h d)", **axis_sizes)
        return make_transformer_dense(width, "proj")(jnp.roll(attended[:, :rows, :columns], shift, (1, 2)))

    def _gather_position_bias(self, max_window: int, window: Size) -> jax.Array:
        """Return the bias `[1, heads, tokens, tokens]`. A window below `max_window` uses the center of the table."""
        offset_count = 2 * max_window - 1
        table_shape = (offset_count**2, self.heads)
        table = self.param("relative_position_bias_table", initializers.transformer_normal, table_shape)
        return gather_window_bias(table.reshape(offset_count, -1, self.heads), window)


def _make_shift_mask(size: tuple[int, ...], window: Size, shift: tuple[int, ...]) -> jax.Array:
    """Return the additive mask `[windows, 1, tokens, tokens]` that separates the regions of a cyclic shift."""
    is_wrapped_row = np.arange(size[0]) >= size[0] - shift[0]
    is_wrapped_column = np.arange(size[1]) >= size[1] - shift[1]
    regions = jnp.asarray(2 * is_wrapped_row[:, None] + is_wrapped_column)
    regions = einops.rearrange(regions, "(r i) (c j) -> (r c) 1 (i j)", i=window[0], j=window[1])
    return jnp.where(regions[..., None] == regions[..., None, :], 0, _MASKED_SCORE)


class WindowBlock(TransformerBlock):
    """Transformer block with `WindowAttention` on a `[batch, rows, columns, width]` feature map.

    It has the same parameters as `EncoderBlock`, but returns only the feature map.

    Attributes:
        window: Side length of a window, or None for global attention.
        shifted: Whether to shift the windows cyclically by half their side length.
        relative_bias: Whether to learn a relative position bias.
    """

    window: int | None = None
    shifted: bool = False
    relative_bias: bool = False

    def _attend(self, x: jax.Array) -> jax.Array:
        return WindowAttention(self.heads, self.window, self.shifted, self.relative_bias, name="attn")(x)
