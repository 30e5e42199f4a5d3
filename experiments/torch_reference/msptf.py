"""PyTorch references of MSPTF and its two self-supervised losses.

They are written from the paper's equations, on top of timm's Swin Transformer and ViT.
"""

from typing import Any

import timm
import torch
from timm.models.swin_transformer import window_partition, window_reverse
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool

from experiments.torch_reference.cascade import CascadeRoIHeads
from experiments.torch_reference.faster_rcnn import create_detector_from_backbone


def _apply_pointwise(layer: nn.Linear, x: Tensor) -> Tensor:
    """Apply a linear layer to the channels of an NCHW tensor."""
    return functional.conv2d(x, layer.weight[..., None, None], layer.bias)


class MSCCF(nn.Module):
    """Fusion of a Swin and a ViT feature map, both NCHW, by gated cross-attention whose tokens are the channels.

    Args:
        swin_channels: Number of channels of the Swin feature map and of the output.
        vit_channels: Number of channels of the ViT feature map.
    """

    def __init__(self, swin_channels: int, vit_channels: int) -> None:
        super().__init__()
        self.query = nn.Linear(swin_channels, swin_channels)
        self.gate_query = nn.Linear(swin_channels, swin_channels)
        self.key = nn.Linear(vit_channels, swin_channels)
        self.value = nn.Linear(vit_channels, swin_channels)
        self.gate_key = nn.Linear(vit_channels, swin_channels)
        self.norm = nn.LayerNorm(swin_channels)
        hidden_channels = 4 * swin_channels
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(swin_channels, hidden_channels), "fc2": nn.Linear(hidden_channels, swin_channels)}
        )

    def forward(self, swin_features: Tensor, vit_features: Tensor) -> Tensor:
        query = _apply_pointwise(self.query, swin_features).flatten(2)
        key = _apply_pointwise(self.key, vit_features).flatten(2)
        value = _apply_pointwise(self.value, vit_features).flatten(2)
        attended = functional.scaled_dot_product_attention(query, key, value).view_as(swin_features)
        difference = _apply_pointwise(self.gate_query, swin_features) - _apply_pointwise(self.gate_key, vit_features)
        gate = difference.square().mean(1, keepdim=True).tanh()
        x = self.norm((swin_features + gate * attended).movedim(1, -1))
        x = x + self.mlp["fc2"](functional.gelu(self.mlp["fc1"](x)))
        return x.movedim(-1, 1)


class SwinBackbone(timm.models.SwinTransformer):
    """A Swin Transformer that returns each stage's NHWC feature map after a LayerNorm.

    Args:
        model: The vcjax `Swin` whose sizes to use.
        image_size: Height and width of the input.
    """

    def __init__(self, model: Any, image_size: list[int]) -> None:
        super().__init__(
            image_size,
            num_classes=0,
            embed_dim=model.width,
            depths=model.depths,
            num_heads=[model.heads << stage for stage in range(4)],
            window_size=model.window,
            drop_path_rate=model.drop_path,
        )
        for stage in range(3):
            self.add_module(f"out_norm{stage + 1}", nn.LayerNorm(model.width << stage))

    def forward(self, images: Tensor) -> list[Tensor]:
        x = self.patch_embed(images)
        feature_maps = []
        for stage, norm in zip(self.layers, (self.out_norm1, self.out_norm2, self.out_norm3, self.norm), strict=True):
            x = stage(x)
            feature_maps.append(norm(x))
        return feature_maps


class ViTDet(timm.models.VisionTransformer):
    """A ViT with a simple feature pyramid, which returns four NHWC feature maps at strides 4 to 32.

    Every third block attends globally, and the others within windows.

    Args:
        model: The vcjax `ViT` whose sizes to use.
    """

    def __init__(self, model: Any) -> None:
        width = model.width
        super().__init__(
            model.preprocessing.size,
            num_classes=0,
            embed_dim=width,
            depth=model.depth,
            num_heads=model.heads,
            drop_path_rate=model.drop_path,
            dynamic_img_size=True,
        )
        self.window_size = model.window
        self.pyramid = nn.ModuleDict(
            {
                "fine1": nn.ConvTranspose2d(width, width // 2, 2, stride=2),
                "fine2": nn.ConvTranspose2d(width // 2, width // 4, 2, stride=2),
                "middle": nn.ConvTranspose2d(width, width // 2, 2, stride=2),
                "norm": nn.LayerNorm(width // 2, eps=1e-6),
            }
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        x = self.patch_embed(images)
        x = self._pos_embed(x)[:, 1:].reshape(x.shape)  # Drops the class token.
        rows, columns = x.shape[1:3]
        local_window = min(self.window_size, rows), min(self.window_size, columns)
        for index, block in enumerate(self.blocks):
            window = (rows, columns) if index % 3 == 2 else local_window
            padded = functional.pad(block.norm1(x), (0, 0, 0, -columns % window[1], 0, -rows % window[0]))
            attended = block.attn(window_partition(padded, window).flatten(1, 2))
            x = x + block.drop_path1(window_reverse(attended, window, *padded.shape[1:3])[:, :rows, :columns])
            x = x + block.drop_path2(block.mlp(block.norm2(x)))
        return self._apply_pyramid(self.norm(x).movedim(-1, 1))

    def _apply_pyramid(self, x: Tensor) -> list[Tensor]:
        hidden = self.pyramid["norm"](self.pyramid["fine1"](x).movedim(1, -1))
        finest = self.pyramid["fine2"](functional.gelu(hidden).movedim(-1, 1))
        feature_maps = finest, self.pyramid["middle"](x), x, functional.max_pool2d(x, 2)
        return [feature_map.movedim(1, -1) for feature_map in feature_maps]


class FusedBackbone(nn.Module):
    """The two backbones, their fusion and the FPN of Fig. 2. Maps NCHW images to a dict of five feature maps.

    Args:
        model: The vcjax `MSPTF` whose sizes and normalization to use.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        padded_size = [length + -length % 32 for length in model.preprocessing.size]
        self.backbone = SwinBackbone(model.backbone, padded_size)
        self.vit = ViTDet(model.vit)
        self.register_buffer("mean", torch.tensor(model.preprocessing.mean), persistent=False)
        self.register_buffer("std", torch.tensor(model.preprocessing.std), persistent=False)
        self.register_buffer("vit_mean", torch.tensor(model.vit.preprocessing.mean))
        self.register_buffer("vit_std", torch.tensor(model.vit.preprocessing.std))
        swin_widths = [model.backbone.width << stage for stage in range(4)]
        vit_widths = [model.vit.width // divisor for divisor in (4, 2, 1, 1)]
        for level, (swin_width, vit_width) in enumerate(zip(swin_widths, vit_widths, strict=True), 1):
            self.add_module(f"project{level}", nn.Linear(vit_width, swin_width))
            self.add_module(f"fusion{level}", MSCCF(swin_width, swin_width))
        self.out_channels = model.pyramid_width
        self.fpn = FeaturePyramidNetwork(swin_widths, self.out_channels, LastLevelMaxPool())

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        # The images are normalized for the Swin checkpoint, and the ViT checkpoint has other statistics.
        pixels = images.movedim(1, -1) * self.std + self.mean
        vit_images = ((pixels - self.vit_mean) / self.vit_std).movedim(-1, 1)
        fused = {}
        for level, (swin_map, vit_map) in enumerate(zip(self.backbone(images), self.vit(vit_images), strict=True), 1):
            projection, fusion = getattr(self, f"project{level}"), getattr(self, f"fusion{level}")
            fused[str(level)] = fusion(swin_map.movedim(-1, 1), projection(vit_map).movedim(-1, 1))
        return self.fpn(fused)


def create_msptf(model: Any) -> nn.Module:
    """Create the MSPTF detector.

    Args:
        model: The vcjax `MSPTF` whose settings to use.

    Returns:
        A module with the interface of torchvision's detectors.
    """
    detector = create_detector_from_backbone(FusedBackbone(model), model)
    detector.roi_heads = CascadeRoIHeads(model)
    return detector


def mae_loss(predictions: Tensor, images: Tensor, is_masked: Tensor, patch_size: int) -> Tensor:
    """Compute the mean squared error of the masked patches.

    Args:
        predictions: `[batch, patches, patch_size**2 * 3]`, with the color channel as the innermost axis.
        images: `[batch, 3, height, width]`.
        is_masked: Boolean `[batch, patches]`.
        patch_size: Height and width of a patch.

    Returns:
        The scalar loss.
    """
    patches = functional.unfold(images, patch_size, stride=patch_size).unflatten(1, (3, -1))
    targets = patches.permute(0, 3, 2, 1).flatten(2)
    return functional.mse_loss(predictions[is_masked], targets[is_masked])


def moby_loss(queries: Tensor, keys: Tensor, queue: Tensor, temperature: float = 0.2) -> Tensor:
    """Compute MoBY's contrastive loss.

    Args:
        queries: `[batch, width]` outputs of the online branch.
        keys: `[batch, width]` outputs of the target branch for the other view. They receive no gradient.
        queue: `[length, width]` L2-normalized keys of earlier batches, which are the negatives.
        temperature: Divisor of the cosine similarities.

    Returns:
        The scalar loss.
    """
    queries, keys = functional.normalize(queries), functional.normalize(keys).detach()
    positive_similarities = torch.einsum("nc,nc->n", queries, keys)[:, None]
    logits = torch.cat([positive_similarities, queries @ queue.T], 1) / temperature
    return functional.cross_entropy(logits, torch.zeros(len(logits), dtype=torch.long))
