"""PyTorch references of DSICBAMNet, its ablations and its two small baselines.

Submodules have the names of their Flax counterparts.
"""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from experiments.torch_reference.attention import CBAM, ICBAM, ConvNormActivation

_ATTENTION_BLOCKS = {"cbam": CBAM, "icbam": ICBAM}


class SeparableConv(nn.Module):
    """A sum of depthwise convolutions followed by a pointwise convolution, both with BatchNorm and ReLU.

    Args:
        in_channels: Number of input channels.
        out_channels: Number of output channels.
        stride: Stride of the depthwise convolutions.
        kernel_sizes: Kernel size of each depthwise convolution.
    """

    def __init__(self, in_channels: int, out_channels: int, stride: int, kernel_sizes: Sequence[int]) -> None:
        super().__init__()
        self.kernel_sizes = kernel_sizes
        for size in kernel_sizes:
            conv = nn.Conv2d(in_channels, in_channels, size, stride, size // 2, groups=in_channels, bias=False)
            self.add_module(f"depthwise{size}", conv)
        self.norm = nn.BatchNorm2d(in_channels)
        self.pointwise = ConvNormActivation(in_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        outputs = [getattr(self, f"depthwise{size}")(x) for size in self.kernel_sizes]
        return self.pointwise(self.norm(sum(outputs[1:], outputs[0])).relu_())


def _append_head(layers: dict[str, nn.Module], model: Any) -> nn.Module:
    """Return `layers` in sequence, followed by global average pooling and a linear classifier."""
    head = {
        "pool": nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten(),
        "head": nn.Linear(model.widths[-1], model.num_classes),
    }
    return nn.Sequential(collections.OrderedDict(layers | head))


def create_dsicbamnet(model: Any) -> nn.Module:
    """Create DSICBAMNet, one of its ablations, or DSCNet.

    Args:
        model: The vcjax `DSICBAMNet` whose widths, attention block and convolution type to use.

    Returns:
        A module that maps NCHW images to logits.
    """
    layers: dict[str, nn.Module] = {"stem": ConvNormActivation(3, model.widths[0], kernel_size=3, stride=2)}
    for stage, (in_channels, out_channels) in enumerate(itertools.pairwise(model.widths), 1):
        stride = 1 if stage == 1 else 2
        if model.separable:
            layers[f"stage{stage}"] = SeparableConv(in_channels, out_channels, stride, model.kernel_sizes)
        else:
            layers[f"stage{stage}"] = ConvNormActivation(in_channels, out_channels, kernel_size=3, stride=stride)
        if model.attention:
            layers[f"attention{stage}"] = _ATTENTION_BLOCKS[model.attention](out_channels)
    return _append_head(layers, model)


def create_cnn(model: Any) -> nn.Module:
    """Create the baseline CNN, whose stages are a 3x3 convolution, BatchNorm, ReLU and 2x2 max pooling.

    Args:
        model: The vcjax `CNN` whose widths to use.

    Returns:
        A module that maps NCHW images to logits.
    """
    layers: dict[str, nn.Module] = {}
    for stage, (in_channels, out_channels) in enumerate(itertools.pairwise((3, *model.widths)), 1):
        layers[f"stage{stage}"] = ConvNormActivation(in_channels, out_channels, kernel_size=3)
        layers[f"pool{stage}"] = nn.MaxPool2d(2)
    return _append_head(layers, model)
