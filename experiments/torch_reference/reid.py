"""PyTorch reference of the re-identification network and its loss, written from the paper.

The submodules that timm's ResNet lacks have the names of their Flax counterparts.
"""

import math
from typing import Any

import timm
import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

from experiments.torch_reference import attention
from experiments.torch_reference.attention import ConvNormActivation, MultiScaleSpatialGate

_STAGE_CHANNELS = [256, 512, 1024, 2048]
_OUTPUT_CHANNELS = _STAGE_CHANNELS[-1]
_OUTPUT_STRIDE = 16
_TRIPLET_MARGIN = 0.3
_CROSS_ENTROPY_WEIGHT = 2


class DeformableConv(nn.Module):
    """A deformable convolution that predicts its sampling offsets from the input. The offsets start at zero.

    Args:
        channels: Number of input and output channels.
        kernel_size: Height and width of the kernel.
    """

    def __init__(self, channels: int, kernel_size: int) -> None:
        super().__init__()
        self.offsets = nn.Conv2d(channels, 2 * kernel_size**2, kernel_size, padding="same")
        self.weight = nn.Parameter(torch.empty(channels, channels, kernel_size, kernel_size))
        nn.init.kaiming_normal_(self.weight, mode="fan_out")
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        return torchvision.ops.deform_conv2d(x, self.offsets(x), self.weight, padding=self.weight.shape[-1] // 2)


class WeightedPyramid(nn.Module):
    """A bottom-up pyramid whose levels are summed with learned weights (Fig. 5, and Eqs. 9 and 10).

    Maps a list of NCHW feature maps to one feature map with the resolution of the last.

    Args:
        in_channels: Number of channels of each input.
        out_channels: Number of output channels.
    """

    def __init__(self, in_channels: list[int], out_channels: int) -> None:
        super().__init__()
        self.levels = nn.Parameter(torch.zeros(len(in_channels)))
        for level, channels in enumerate(in_channels, 1):
            if level > 1:
                self.add_module(f"lateral{level}", ConvNormActivation(in_channels[level - 2], channels, relu=False))
            self.add_module(f"gate{level}", MultiScaleSpatialGate())
            self.add_module(f"project{level}", ConvNormActivation(channels, out_channels, relu=False))

    def forward(self, feature_maps: list[Tensor]) -> Tensor:
        output_size = feature_maps[-1].shape[2:]
        merged = feature_maps[0]
        projections = []
        for level, feature_map in enumerate(feature_maps, 1):
            if level > 1:
                if merged.shape[2:] != feature_map.shape[2:]:
                    merged = functional.max_pool2d(merged, 2, ceil_mode=True)
                merged = feature_map + getattr(self, f"lateral{level}")(merged)
            pooled = functional.adaptive_avg_pool2d(getattr(self, f"gate{level}")(merged), output_size)
            projections.append(getattr(self, f"project{level}")(pooled))
        return sum(weight * projection for weight, projection in zip(self.levels.softmax(0), projections, strict=True))


class ComplementaryFusion(nn.Module):
    """Concatenates the input with three branches, each a dilated convolution followed by a deformable one.

    Args:
        channels: Number of input channels. The output has four times as many.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        for branch in (1, 2, 3):
            self.add_module(f"dilated{branch}", ConvNormActivation(channels, channels, 3, dilation=branch + 1))
            self.add_module(f"deformable{branch}", DeformableConv(channels, kernel_size=2 * branch - 1))
            self.add_module(f"norm{branch}", nn.BatchNorm2d(channels))

    def forward(self, x: Tensor) -> Tensor:
        outputs = [x]
        for branch in (1, 2, 3):
            dilated, deformable, norm = (getattr(self, f"{name}{branch}") for name in ("dilated", "deformable", "norm"))
            outputs.append(norm(deformable(dilated(x))).relu())
        return torch.cat(outputs, 1)


def _create_attention_block(model: Any) -> nn.Module:
    pixel_count = math.prod(math.ceil(length / _OUTPUT_STRIDE) for length in model.preprocessing.size)
    factories = {
        None: nn.Identity,
        "multiscale": lambda: attention.MultiScaleAttention(sequential=model.sequential_gates),
        "cbam": lambda: attention.CBAM(_OUTPUT_CHANNELS),
        "eca": lambda: attention.ECA(_OUTPUT_CHANNELS),
        "rga": lambda: attention.RGA(_OUTPUT_CHANNELS, pixel_count),
    }
    return factories[model.attention]()


class ReIDNet(timm.models.ResNet):
    """timm's ResNet with stride 1 in the last stage, optional attention and fusion, and a BatchNorm neck.

    Args:
        model: The vcjax `ReIDNet` whose depths and ablation options to use.
    """

    def __init__(self, model: Any) -> None:
        super().__init__(timm.models.resnet.Bottleneck, model.depths, num_classes=model.num_classes)
        self.layer4[0].conv2.stride = (1, 1)
        self.layer4[0].downsample[0].stride = (1, 1)
        self.attention4 = _create_attention_block(model)
        self.pyramid = WeightedPyramid(_STAGE_CHANNELS, _OUTPUT_CHANNELS // 4) if model.fusion else None
        self.fusion = ComplementaryFusion(_OUTPUT_CHANNELS // 4) if model.fusion else None
        self.neck = nn.BatchNorm1d(_OUTPUT_CHANNELS)
        self.neck.bias.requires_grad_(False)
        self.fc = nn.Linear(_OUTPUT_CHANNELS, model.num_classes, bias=False)
        nn.init.normal_(self.fc.weight, std=0.001)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Classify images by identity.

        Args:
            images: `[batch, 3, height, width]`.

        Returns:
            The logits, and the pooled `[batch, 2048]` features before the neck.
        """
        x = self.maxpool(self.act1(self.bn1(self.conv1(images))))
        feature_maps = []
        for stage in (self.layer1, self.layer2, self.layer3):
            x = stage(x)
            feature_maps.append(x)
        x = self.attention4(self.layer4(x))
        if self.pyramid is not None and self.fusion is not None:
            x = self.fusion(self.pyramid([*feature_maps, x]))
        pooled = x.mean((2, 3))
        return self.fc(self.neck(pooled)), pooled


def compute_loss(logits: Tensor, pooled: Tensor, labels: Tensor) -> Tensor:
    """Compute the batch-hard triplet loss plus the weighted, label-smoothed cross-entropy (Eqs. 5 to 7).

    Args:
        logits: `[batch, identities]`.
        pooled: `[batch, channels]` features before the neck.
        labels: `[batch]` identity indices.

    Returns:
        The scalar loss.
    """
    embeddings = functional.normalize(pooled.to(torch.promote_types(pooled.dtype, torch.float32)))
    squared_distances = (embeddings[:, None] - embeddings).square().sum(-1)
    is_same_identity = labels[:, None] == labels
    hardest_positive = squared_distances.masked_fill(~is_same_identity, 0).amax(1)
    hardest_negative = squared_distances.masked_fill(is_same_identity, torch.inf).amin(1)
    triplet_loss = (hardest_positive - hardest_negative + _TRIPLET_MARGIN).relu().mean()
    return triplet_loss + _CROSS_ENTROPY_WEIGHT * functional.cross_entropy(logits, labels, label_smoothing=0.1)
