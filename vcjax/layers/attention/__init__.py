"""Attention blocks for convolutional feature maps.

Every block is called as `block(x, train=train)` on an NHWC feature map, returns an array with the shape and dtype of
`x`, and computes its gates in at least float32. Bottlenecks have at least one channel.
"""

from typing import Any

import flax.linen as nn

from vcjax.errors import VcjaxError, format_suggestion
from vcjax.layers.attention.cbam import CBAM
from vcjax.layers.attention.coordinate import CoordinateAttention
from vcjax.layers.attention.eca import ECA
from vcjax.layers.attention.gc import GC
from vcjax.layers.attention.icbam import ICBAM
from vcjax.layers.attention.multiscale import MultiScaleAttention
from vcjax.layers.attention.rga import RGA
from vcjax.layers.attention.se import SE
from vcjax.layers.attention.simam import SimAM
from vcjax.layers.attention.srm import SRM

ATTENTION_BLOCKS: dict[str, type[nn.Module]] = {
    "ca": CoordinateAttention,
    "cbam": CBAM,
    "eca": ECA,
    "gc": GC,
    "icbam": ICBAM,
    "multiscale": MultiScaleAttention,
    "rga": RGA,
    "se": SE,
    "simam": SimAM,
    "srm": SRM,
}


def create_attention(kind: str, **fields: Any) -> nn.Module:
    """Create an attention block by name.

    Args:
        kind: A key of `ATTENTION_BLOCKS`, case-insensitive.
        **fields: Attributes of the block.

    Returns:
        The Flax module.

    Raises:
        VcjaxError: If `kind` is unknown.
    """
    if kind.lower() not in ATTENTION_BLOCKS:
        raise VcjaxError(f"Unknown attention block {kind!r}. {format_suggestion(kind.lower(), ATTENTION_BLOCKS)}")
    return ATTENTION_BLOCKS[kind.lower()](**fields)
