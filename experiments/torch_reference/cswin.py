"""PyTorch reference of the CSWin Transformer, written from its paper."""

from typing import Any

import torch
from timm.layers import Mlp
from torch import Tensor, nn
from torch.nn import functional


class _StripeAttention(nn.Module):
    """Attention within each stripe of an NHWC feature map, plus a depthwise convolution of its values (Eqs. 1 and 5).

    Args:
        channels: Number of channels of the query, key and value.
        head_count: Number of attention heads.
        axis: The axis that is divided into stripes: 1 for the height, or 2 for the width.
        stripe_width: Size of a stripe along `axis`. If None, the whole feature map is one stripe.
    """

    def __init__(self, channels: int, head_count: int, axis: int, stripe_width: int | None) -> None:
        super().__init__()
        self.head_count = head_count
        self.axis = axis
        self.stripe_width = stripe_width
        self.get_v = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        axis, length = self.axis, query.shape[self.axis]
        stripe_width = min(self.stripe_width or length, length)
        if remainder := length % stripe_width:  # The last stripe is narrower, so it is computed separately.
            chunks = [x.split([length - remainder, remainder], axis) for x in (query, key, value)]
            return torch.cat([self(*inputs) for inputs in zip(*chunks, strict=True)], axis)

        def move_stripes_to_batch(x: Tensor) -> Tensor:
            return x.unflatten(axis, (-1, stripe_width)).movedim(axis, 1).flatten(0, 1)

        def split_heads(x: Tensor) -> Tensor:
            return x.flatten(1, 2).unflatten(2, (self.head_count, -1)).transpose(1, 2)

        query, key, value = map(move_stripes_to_batch, (query, key, value))
        output = functional.scaled_dot_product_attention(*map(split_heads, (query, key, value)))
        output = output.transpose(1, 2).reshape(value.shape) + self.get_v(value.movedim(-1, 1)).movedim(1, -1)
        return output.unflatten(0, (-1, length // stripe_width)).movedim(1, axis).flatten(axis, axis + 1)


class _Block(nn.Module):
    """A transformer block with half of its heads on vertical stripes and half on horizontal ones.

    If `stripe_width` is None, all heads attend globally.
    """

    def __init__(self, channels: int, head_count: int, stripe_width: int | None) -> None:
        super().__init__()
        axes = (2, 1) if stripe_width else (1,)
        self.attns = nn.ModuleList(
            _StripeAttention(channels // len(axes), head_count // len(axes), axis, stripe_width) for axis in axes
        )
        self.norm1 = nn.LayerNorm(channels)
        self.norm2 = nn.LayerNorm(channels)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.proj = nn.Linear(channels, channels)
        self.mlp = Mlp(channels, 4 * channels)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = (y.chunk(len(self.attns), -1) for y in self.qkv(self.norm1(x)).chunk(3, -1))
        outputs = [attention(*inputs) for attention, *inputs in zip(self.attns, queries, keys, values, strict=True)]
        x = x + self.proj(torch.cat(outputs, -1))
        return x + self.mlp(self.norm2(x))


class CSWin(nn.Module):
    """CSWin without stochastic depth. Maps NCHW images to logits, and has its authors' state-dict keys.

    Args:
        model: The vcjax model whose sizes to use.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        channels = model.width
        self.stage1_conv_embed = nn.ModuleList([nn.Conv2d(3, channels, 7, 4, 2), nn.Identity(), nn.LayerNorm(channels)])
        for stage, (depth, stripe_width) in enumerate(zip(model.depths, (*model.stripes, None), strict=True)):
            if stage > 0:
                merge = {"conv": nn.Conv2d(channels, 2 * channels, 3, 2, 1), "norm": nn.LayerNorm(2 * channels)}
                self.add_module(f"merge{stage}", nn.ModuleDict(merge))
                channels *= 2
            blocks = [_Block(channels, model.heads << stage, stripe_width) for _ in range(depth)]
            self.add_module(f"stage{stage + 1}", nn.Sequential(*blocks))
        self.norm = nn.LayerNorm(channels)
        self.head = nn.Linear(channels, model.num_classes)

    def forward(self, images: Tensor) -> Tensor:
        embed_conv, _, embed_norm = self.stage1_conv_embed
        x = self.stage1(embed_norm(embed_conv(images).movedim(1, -1)))
        for stage in (1, 2, 3):
            merge = getattr(self, f"merge{stage}")
            x = merge["norm"](merge["conv"](x.movedim(-1, 1)).movedim(1, -1))
            x = getattr(self, f"stage{stage + 1}")(x)
        return self.head(self.norm(x).mean((1, 2)))
