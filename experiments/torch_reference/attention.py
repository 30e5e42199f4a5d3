"""PyTorch references of the attention blocks in `vcjax.layers`, written from their papers.

Every block maps a `[batch, channels, height, width]` tensor to one of the same shape. Submodules and parameters have
the names of their Flax counterparts, so that `convert_to_state_dict` needs no key map for them.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

_REDUCTION = 16


class SimAM(nn.Module):
    """Parameter-free attention: Eqs. 5 and 6 of the SimAM paper, with the sample variance.

    Args:
        regularizer: The coefficient lambda of the energy function.
    """

    def __init__(self, regularizer: float = 7e-4) -> None:
        super().__init__()
        self.regularizer = regularizer

    def forward(self, x: Tensor) -> Tensor:
        variance, mean = torch.var_mean(x, (2, 3), keepdim=True)
        energy = 4 * (variance + self.regularizer) / ((x - mean) ** 2 + 2 * variance + 2 * self.regularizer)
        return x * torch.sigmoid(1 / energy)


class SE(nn.Module):
    """Squeeze-and-excitation: a channel gate computed from the spatial mean.

    Args:
        channels: Number of input channels.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(channels, channels // _REDUCTION, 1, bias=False)
        self.expand = nn.Conv2d(channels // _REDUCTION, channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.reduce(functional.adaptive_avg_pool2d(x, 1)).relu()
        return x * self.expand(hidden).sigmoid()


class CBAM(nn.Module):
    """Convolutional block attention module: a channel gate followed by a spatial gate.

    Args:
        channels: Number of input channels.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = nn.Linear(channels, channels // _REDUCTION)
        self.expand = nn.Linear(channels // _REDUCTION, channels)
        self.spatial = nn.Conv2d(2, 1, 7, padding=3, bias=False)
        self.norm = nn.BatchNorm2d(1)

    def forward(self, x: Tensor) -> Tensor:
        mean_logits = self.expand(self.reduce(x.mean((2, 3))).relu())
        max_logits = self.expand(self.reduce(x.amax((2, 3))).relu())
        x = x * (mean_logits + max_logits).sigmoid()[:, :, None, None]
        pooled = torch.stack([x.amax(1), x.mean(1)], 1)
        return x * self.norm(self.spatial(pooled)).sigmoid()


class ICBAM(nn.Module):
    """Improved CBAM: a learned blend of a channel gate and a spatial gate (Eqs. 7 to 11 of the DSICBAMNet paper).

    Args:
        channels: Number of input channels.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = nn.Linear(2 * channels, channels // _REDUCTION)
        self.expand = nn.Linear(channels // _REDUCTION, channels)
        self.dropout = nn.Dropout(0.5)
        self.spatial = nn.Conv2d(2, 1, 7, padding=3, bias=False)
        self.blend = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        pooled = torch.cat([x.mean((2, 3)), x.amax((2, 3))], 1)
        hidden = self.dropout(self.reduce(pooled).relu())
        channel_gate = self.expand(hidden).sigmoid()[:, :, None, None]
        spatial_gate = self.spatial(torch.stack([x.mean(1), x.amax(1)], 1)).sigmoid()
        alpha = self.blend.sigmoid()
        return x * (alpha * channel_gate + (1 - alpha) * spatial_gate)


class ECA(nn.Module):
    """Efficient channel attention: a gate from a 1D convolution over the channels' spatial means.

    Args:
        channels: Number of input channels, which determines the kernel size.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        kernel_size = math.floor(math.log2(channels) / 2 + 0.5)
        if kernel_size % 2 == 0:
            kernel_size += 1
        self.conv = nn.Conv2d(1, 1, (1, max(kernel_size, 3)), padding="same", bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate = self.conv(x.mean((2, 3))[:, None, None]).sigmoid()
        return x * gate.view(len(x), -1, 1, 1)


class SRM(nn.Module):
    """Style-based recalibration module: a gate from each channel's mean and standard deviation.

    Args:
        channels: Number of input channels.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(channels, 2))
        self.norm = nn.BatchNorm1d(channels)

    def forward(self, x: Tensor) -> Tensor:
        style = torch.stack([x.mean((2, 3)), (x.var((2, 3)) + 1e-5).sqrt()], -1)
        gate = self.norm((style * self.weight).sum(-1)).sigmoid()
        return x * gate[:, :, None, None]


class GC(nn.Module):
    """Global context block: adds a transformed, attention-pooled context vector to every pixel.

    Args:
        channels: Number of input channels.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mask = nn.Linear(channels, 1)
        self.norm = nn.LayerNorm(channels // _REDUCTION)
        self.reduce = nn.Linear(channels, channels // _REDUCTION)
        self.expand = nn.Linear(channels // _REDUCTION, channels)

    def forward(self, x: Tensor) -> Tensor:
        pixels = x.flatten(2)
        context = (pixels @ self.mask(pixels.mT).softmax(1))[..., 0]
        return x + self.expand(self.norm(self.reduce(context)).relu())[:, :, None, None]


class CoordinateAttention(nn.Module):
    """Coordinate attention: the product of a gate for each row and a gate for each column.

    Args:
        channels: Number of input channels.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = max(8, channels // 32)
        self.reduce = nn.Linear(channels, hidden_channels)
        self.norm = nn.BatchNorm1d(hidden_channels)
        self.rows = nn.Linear(hidden_channels, channels)
        self.columns = nn.Linear(hidden_channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        pooled = torch.cat([x.mean(3), x.mean(2)], 2)  # [batch, channels, height + width]
        hidden = functional.hardswish(self.norm(self.reduce(pooled.mT).mT))
        rows, columns = hidden.mT.split(list(x.shape[2:]), 1)
        return x * torch.einsum("bhc,bwc->bchw", self.rows(rows).sigmoid(), self.columns(columns).sigmoid())


class MultiKernelConv(nn.Module):
    """The sum of four single-channel convolutions with kernel sizes 1, 3, 5 and 7.

    Args:
        square: If true, a kernel of size `k` is `k x k`; otherwise it is `1 x k`.
    """

    def __init__(self, square: bool) -> None:
        super().__init__()
        for size in (1, 3, 5, 7):
            self.register_parameter(f"size{size}", nn.Conv2d(1, 1, (size if square else 1, size)).weight)

    def forward(self, x: Tensor) -> Tensor:
        return sum(functional.conv2d(x, kernel, padding="same") for kernel in self.parameters())


class MultiScaleSpatialGate(nn.Module):
    """Multi-scale spatial attention (Eqs. 2 and 3 of the re-identification paper)."""

    def __init__(self) -> None:
        super().__init__()
        self.merge = nn.Conv2d(2, 1, 1, bias=False)
        self.scales = MultiKernelConv(square=True)

    def forward(self, x: Tensor) -> Tensor:
        pooled = torch.stack([x.mean(1), x.amax(1)], 1)
        return x * self.scales(self.merge(pooled)).sigmoid()


class MultiScaleAttention(nn.Module):
    """A channel gate computed from the spatially gated input (Eqs. 1 and 4 of the re-identification paper).

    Args:
        sequential: If true, the channel gate multiplies the spatially gated input; otherwise the input itself.
    """

    def __init__(self, sequential: bool = False) -> None:
        super().__init__()
        self.spatial = MultiScaleSpatialGate()
        self.channel = MultiKernelConv(square=False)
        self.sequential = sequential

    def forward(self, x: Tensor) -> Tensor:
        gated = self.spatial(x)
        mean_logits = self.channel(gated.mean((2, 3))[:, None, None])
        max_logits = self.channel(gated.amax((2, 3))[:, None, None])
        channel_gate = (mean_logits + max_logits).sigmoid().view(len(x), -1, 1, 1)
        return (gated if self.sequential else x) * channel_gate


class ConvNormActivation(nn.Module):
    """A convolution without bias, BatchNorm and an optional ReLU. At stride 1, the padding preserves the size.

    Args:
        in_channels: Number of input channels.
        out_channels: Number of output channels.
        kernel_size: Height and width of the kernel.
        stride: Stride of the convolution.
        relu: Whether to apply the ReLU.
        dilation: Spacing between kernel elements.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        relu: bool = True,
        dilation: int = 1,
    ) -> None:
        super().__init__()
        padding = dilation * (kernel_size // 2)
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)
        self.relu = nn.ReLU(inplace=True) if relu else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.relu(self.norm(self.conv(x)))


class RelationGate(nn.Module):
    """One gate of RGA. Maps `[batch, channels, height, width]` to weights of shape `[batch, 1, height, width]`.

    Args:
        channels: Number of input channels.
        position_count: `height * width` of the input.
    """

    def __init__(self, channels: int, position_count: int) -> None:
        super().__init__()
        joint_channels = 1 + position_count // 8
        hidden_channels = max(joint_channels // 8, 1)
        self.theta = ConvNormActivation(channels, channels // 8)
        self.phi = ConvNormActivation(channels, channels // 8)
        self.own = ConvNormActivation(channels, channels // 8)  # Embeds each position's input features.
        self.relations = ConvNormActivation(2 * position_count, position_count // 8)
        self.reduce = ConvNormActivation(joint_channels, hidden_channels)
        self.score = ConvNormActivation(hidden_channels, 1, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        theta, phi = self.theta(x), self.phi(x)
        outgoing = torch.einsum("bfhw,bfp->bphw", theta, phi.flatten(2))
        incoming = torch.einsum("bfp,bfhw->bphw", theta.flatten(2), phi)
        relations = self.relations(torch.cat([outgoing, incoming], 1))
        joint = torch.cat([self.own(x).mean(1, keepdim=True), relations], 1)
        return self.score(self.reduce(joint)).sigmoid()


class RGA(nn.Module):
    """Relation-aware global attention: a spatial gate followed by a channel gate.

    Args:
        channels: Number of input channels.
        pixel_count: `height * width` of the input.
    """

    def __init__(self, channels: int, pixel_count: int) -> None:
        super().__init__()
        self.spatial = RelationGate(channels, pixel_count)
        self.channel = RelationGate(pixel_count, channels)

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.spatial(x)
        transposed = x.flatten(2).mT[..., None]  # [batch, pixels, channels, 1]
        return x * self.channel(transposed).transpose(1, 2)
