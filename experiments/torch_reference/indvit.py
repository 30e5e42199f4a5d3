"""PyTorch reference of IND-ViT, written from the paper's equations without vcjax's optimizations.

Unlike vcjax, it materializes full attention maps, gathers the selected tokens, and has a separate 1x1 convolution in
each Inception branch. Benchmarks set `fused_attention`, which uses PyTorch's fused attention kernel and computes only
the class token's row of each attention map.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_PATCH_SIZE = 16
# In the order in which vcjax concatenates the branches' 1x1 kernels.
_INCEPTION_POINTWISE_KEYS = ("point", "near.0", "far.0", "pooled.1")
_INCEPTION_SPATIAL_KEYS = {"row3": "near.1", "column3": "near.2", "row5": "far.1", "column5": "far.2"}


class InceptionD(nn.Module):
    """The Inception block of Fig. 2: four parallel branches whose outputs are concatenated.

    Args:
        in_channels: Number of input channels.
        out_channels: Number of output channels, a quarter of them from each branch.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        branch_channels = out_channels // 4

        def conv(channels: int, height: int, width: int) -> nn.Module:
            return nn.Conv2d(channels, branch_channels, (height, width), padding=(height // 2, width // 2), bias=False)

        self.point = conv(in_channels, 1, 1)
        self.near = nn.Sequential(conv(in_channels, 1, 1), conv(branch_channels, 1, 3), conv(branch_channels, 3, 1))
        self.far = nn.Sequential(conv(in_channels, 1, 1), conv(branch_channels, 1, 5), conv(branch_channels, 5, 1))
        self.pooled = nn.Sequential(nn.AvgPool2d(3, stride=1, padding=1), conv(in_channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.point(x), self.near(x), self.far(x), self.pooled(x)], dim=1)


class TransformerBlock(nn.Module):
    """The encoder block of Eqs. 2 to 10, with the pre-normalization and GELU that the pretrained weights require.

    Args:
        width: Number of channels of a token.
        head_count: Number of attention heads.
        fused_attention: Whether to use PyTorch's fused attention kernel.
    """

    def __init__(self, width: int, head_count: int, fused_attention: bool) -> None:
        super().__init__()
        self.head_count = head_count
        self.fused_attention = fused_attention
        self.norm1 = nn.LayerNorm(width, eps=1e-6)
        self.norm2 = nn.LayerNorm(width, eps=1e-6)
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)
        self.fc1 = nn.Linear(width, 4 * width)
        self.fc2 = nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Apply the block.

        Args:
            tokens: `[batch, tokens, width]`, with the class token first.

        Returns:
            The new tokens, and the `[batch, heads, queries, tokens]` attention weights. With `fused_attention`, the
            class token is the only query.
        """
        query, key, value = self.qkv(self.norm1(tokens)).unflatten(-1, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        explicit_query = query[:, :, :1] if self.fused_attention else query
        weights = (explicit_query @ key.mT / query.shape[-1] ** 0.5).softmax(-1)
        output = functional.scaled_dot_product_attention(query, key, value) if self.fused_attention else weights @ value
        tokens = tokens + self.proj(output.transpose(1, 2).flatten(2))
        return tokens + self.fc2(functional.gelu(self.fc1(self.norm2(tokens)))), weights


class INDViT(nn.Module):
    """The network of Fig. 1: a ViT with sparse attention, fused with a convolutional branch.

    Args:
        class_count: Number of classes.
        patch_count: Number of 16x16 patches in an image.
        width: Number of channels of a token.
        depth: Number of transformer blocks.
        head_count: Number of attention heads.
        cnn_widths: Output channels of each Inception block.
        cnn_branch: Whether to add the convolutional branch's output to the class token.
        sparse_attention: Whether the last block sees only the class token and one selected token for each head.
        fused_attention: Whether to use PyTorch's fused attention kernel.
    """

    def __init__(
        self,
        *,
        class_count: int,
        patch_count: int,
        width: int,
        depth: int,
        head_count: int,
        cnn_widths: Sequence[int],
        cnn_branch: bool = True,
        sparse_attention: bool = True,
        fused_attention: bool = False,
    ) -> None:
        super().__init__()
        self.cnn_branch = cnn_branch
        self.sparse_attention = sparse_attention
        self.patches = nn.Conv2d(3, width, _PATCH_SIZE, stride=_PATCH_SIZE)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.pos_embed = nn.Parameter(torch.zeros(1, patch_count + 1, width))
        self.blocks = nn.ModuleList(TransformerBlock(width, head_count, fused_attention) for _ in range(depth))
        self.norm = nn.LayerNorm(width, eps=1e-6)
        self.head = nn.Linear(width, class_count)
        if sparse_attention:
            self.squeeze = nn.Linear(depth - 1, depth - 1)
            self.excite = nn.Linear(depth - 1, depth - 1)
        if cnn_branch:
            self.units = nn.ModuleList(InceptionD(*channels) for channels in itertools.pairwise((3, *cnn_widths)))
            self.unit_norms = nn.ModuleList(nn.GroupNorm(8, channels) for channels in cnn_widths)
            self.fusion = nn.Linear(cnn_widths[-1], width)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Classify images.

        Args:
            images: `[batch, 3, height, width]`.

        Returns:
            The logits, and the fused `[batch, width]` embeddings that they are computed from.
        """
        tokens = self.patches(images).flatten(2).mT
        tokens = torch.cat([self.cls_token.expand(len(tokens), -1, -1), tokens], dim=1) + self.pos_embed  # Eq. 1
        attention_maps = []
        for block in self.blocks[:-1]:
            tokens, attention_map = block(tokens)
            attention_maps.append(attention_map)
        if self.sparse_attention:
            tokens = self._select_tokens(tokens, torch.stack(attention_maps, dim=1))
        tokens, _ = self.blocks[-1](tokens)
        embeddings = self.norm(tokens)[:, 0]
        if self.cnn_branch:
            embeddings = embeddings + self._apply_cnn_branch(images)
        return self.head(embeddings), embeddings

    def _apply_cnn_branch(self, x: Tensor) -> Tensor:
        for number, (inception, norm) in enumerate(zip(self.units, self.unit_norms, strict=True), start=1):
            if 2 <= number <= 5:
                x = functional.max_pool2d(x, 2)
            x = functional.gelu(norm(inception(x)))
        return self.fusion(x.mean((2, 3)))

    def _select_tokens(self, tokens: Tensor, attention_maps: Tensor) -> Tensor:
        """Keep the class token and each head's top patch in the `[batch, layers, heads, queries, tokens]` maps."""
        layer_descriptors = attention_maps[:, :, :, 0, 1:].sum(-1).mean(-1)
        layer_weights = self.excite(self.squeeze(layer_descriptors).relu()).softmax(-1)
        patch_scores = torch.einsum("bl,blhqk->bhqk", layer_weights, attention_maps)[:, :, 0, 1:]  # Eq. 13
        patch_tokens = tokens[:, 1:]
        selected = torch.take_along_dim(patch_tokens, patch_scores.argmax(-1, keepdim=True), dim=1)
        # A straight-through estimator: its value is zero, and it gives `layer_weights` a gradient.
        probabilities = patch_scores / patch_scores.sum(-1, keepdim=True)
        straight_through = (probabilities - probabilities.detach()) @ patch_tokens
        return torch.cat([tokens[:, :1], selected + straight_through], dim=1)  # Eq. 14


def compute_loss(logits: Tensor, embeddings: Tensor, labels: Tensor, threshold: float = 0.4) -> Tensor:
    """Compute the sum of the cross-entropy and the contrastive loss (Eqs. 15 to 17).

    Args:
        logits: `[batch, classes]`.
        embeddings: The fused `[batch, width]` embeddings.
        labels: `[batch]` class indices.
        threshold: The cosine similarity below which a pair from different classes has no loss.

    Returns:
        The scalar loss.
    """
    similarities = functional.cosine_similarity(embeddings[:, None], embeddings[None], dim=-1)
    is_same_class = labels[:, None] == labels[None]
    positive_loss = (1 - similarities[is_same_class]).sum()
    negative_loss = (similarities[~is_same_class] - threshold).clamp(min=0).sum()
    return functional.cross_entropy(logits, labels) + (positive_loss + negative_loss) / len(labels) ** 2


def _collect_layers(params: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the parameters of each Flax layer under the name of the corresponding PyTorch module."""
    layers = {"patches": params["embed"]["proj"]}
    for name, subtree in params.items():
        if name in ("norm", "head", "fusion"):
            layers[name] = subtree
        elif name == "sparse":
            layers |= {"squeeze": subtree["fc1"], "excite": subtree["fc2"]}
        elif name.startswith("blocks_"):
            children = {"norm1": subtree["norm1"], "norm2": subtree["norm2"], **subtree["attn"], **subtree["mlp"]}
            layers |= {f"{name.replace('_', '.')}.{child}": layer for child, layer in children.items()}
    cnn_params = params.get("cnn", {})
    for index in range(len(cnn_params) // 2):
        inception = cnn_params[f"inception_{index}"]
        layers[f"unit_norms.{index}"] = cnn_params[f"norm_{index}"]
        pointwise_kernels = np.split(np.asarray(inception["reduce"]["kernel"]), 4, axis=-1)
        for key, kernel in zip(_INCEPTION_POINTWISE_KEYS, pointwise_kernels, strict=True):
            layers[f"units.{index}.{key}"] = {"kernel": kernel}
        for flax_name, key in _INCEPTION_SPATIAL_KEYS.items():
            layers[f"units.{index}.{key}"] = inception[flax_name]
    return layers


def convert_params_to_state_dict(params: dict[str, Any]) -> dict[str, Tensor]:
    """Convert the parameters of vcjax's IND-ViT to a state dict of `INDViT`.

    Args:
        params: The `params` collection, or a tree of the same structure such as its gradients.

    Returns:
        Copies of the arrays, with PyTorch's keys and layouts.
    """
    arrays = {name: params["embed"][name] for name in ("cls_token", "pos_embed")}
    for module_name, layer in _collect_layers(params).items():
        for param_name, value in layer.items():
            array = np.asarray(value)
            if param_name == "kernel":
                array = array.T if array.ndim == 2 else array.transpose(3, 2, 0, 1)
            arrays[f"{module_name}.{'bias' if param_name == 'bias' else 'weight'}"] = array
    return {key: torch.tensor(np.array(array)) for key, array in arrays.items()}


def create_reference_model(model: Any, fused_attention: bool = False) -> INDViT:
    """Create the reference of a vcjax IND-ViT.

    Args:
        model: The vcjax model whose sizes and ablation options to use.
        fused_attention: Whether to use PyTorch's fused attention kernel.

    Returns:
        The reference, with random weights.
    """
    rows, columns = (length // model.patch_size for length in model.preprocessing.size)
    return INDViT(
        class_count=model.num_classes,
        patch_count=rows * columns,
        width=model.width,
        depth=model.depth,
        head_count=model.heads,
        cnn_widths=model.cnn_widths,
        cnn_branch=model.cnn_branch,
        sparse_attention=model.sparse_attention,
        fused_attention=fused_attention,
    )


def load_reference_model(model: Any, params: dict[str, Any]) -> INDViT:
    """Create the reference of a vcjax IND-ViT, and load that model's parameters into it.

    Args:
        model: The vcjax model whose sizes and ablation options to use.
        params: Its `params` collection.

    Returns:
        The reference, which materializes full attention maps.
    """
    torch_model = create_reference_model(model)
    torch_model.load_state_dict(convert_params_to_state_dict(params))
    return torch_model
