"""PyTorch reference of SimAM-EfficientNet-B4: timm's EfficientNet with SimAM as in the paper's Section III-C."""

from typing import Any

from experiments.torch_reference.attention import SimAM

_STAGE_INDICES = (2, 3)


def add_simam(efficientnet: Any, regularizer: float = 7e-4) -> Any:
    """Apply SimAM after the depthwise convolution in the first block of the third and fourth stages.

    SimAM is added with forward hooks, so the state dict does not change.

    Args:
        efficientnet: A timm EfficientNet, which is modified in place.
        regularizer: The coefficient lambda of SimAM's energy function.

    Returns:
        `efficientnet`.
    """
    simam = SimAM(regularizer)
    for index in _STAGE_INDICES:
        efficientnet.blocks[index][0].conv_dw.register_forward_hook(lambda _module, _inputs, output: simam(output))
    return efficientnet
