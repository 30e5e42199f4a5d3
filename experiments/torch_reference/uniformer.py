"""PyTorch reference of UniFormer, written from its paper."""

from typing import Any

from timm.layers import Mlp
from timm.models.vision_transformer import Attention
from torch import Tensor, nn


class _LocalBlock(nn.Module):
    """A block that mixes the pixels of an NCHW feature map with a 5x5 depthwise convolution."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pos_embed = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.mlp = Mlp(channels, 4 * channels, use_conv=True)
        self.norm1 = nn.BatchNorm2d(channels)
        self.norm2 = nn.BatchNorm2d(channels)
        self.conv1 = nn.Conv2d(channels, channels, 1)
        self.conv2 = nn.Conv2d(channels, channels, 1)
        self.attn = nn.Conv2d(channels, channels, 5, padding=2, groups=channels)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.pos_embed(x)
        x = x + self.conv2(self.attn(self.conv1(self.norm1(x))))
        return x + self.mlp(self.norm2(x))


class _GlobalBlock(nn.Module):
    """A block that mixes the pixels of an NCHW feature map with self-attention."""

    def __init__(self, channels: int, head_count: int) -> None:
        super().__init__()
        self.pos_embed = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.mlp = Mlp(channels, 4 * channels)
        self.norm1 = nn.LayerNorm(channels, eps=1e-6)
        self.norm2 = nn.LayerNorm(channels, eps=1e-6)
        self.attn = Attention(channels, head_count, qkv_bias=True)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.pos_embed(x)
        tokens = x.flatten(2).mT
        tokens = tokens + self.attn(self.norm1(tokens))
        tokens = tokens + self.mlp(self.norm2(tokens))
        return tokens.mT.reshape(x.shape)


class UniFormer(nn.Module):
    """UniFormer without stochastic depth. Maps NCHW images to logits, and has its authors' state-dict keys.

    Args:
        model: The vcjax model whose sizes to use.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        in_channels = 3
        for stage, (channels, depth) in enumerate(zip(model.widths, model.depths, strict=True), 1):
            patch_size = 4 if stage == 1 else 2
            embed = {"proj": nn.Conv2d(in_channels, channels, patch_size, patch_size), "norm": nn.LayerNorm(channels)}
            self.add_module(f"patch_embed{stage}", nn.ModuleDict(embed))
            head_count = channels // model.head_width
            blocks = [_LocalBlock(channels) if stage <= 2 else _GlobalBlock(channels, head_count) for _ in range(depth)]
            self.add_module(f"blocks{stage}", nn.Sequential(*blocks))
            in_channels = channels
        self.norm = nn.BatchNorm2d(in_channels)
        self.head = nn.Linear(in_channels, model.num_classes)

    def forward(self, x: Tensor) -> Tensor:
        for stage in range(1, 5):
            embed = getattr(self, f"patch_embed{stage}")
            x = embed["norm"](embed["proj"](x).movedim(1, -1)).movedim(-1, 1)
            x = getattr(self, f"blocks{stage}")(x)
        return self.head(self.norm(x).mean((2, 3)))
