"""Flax Linen layers for use in any model.

Feature maps are NHWC, and token sequences are `[batch, tokens, width]`. Every layer infers its input width from its
input, stores float32 parameters, and computes in the dtype of its input.
"""

from vcjax.layers.attention import (
    ATTENTION_BLOCKS,
    CBAM,
    ECA,
    GC,
    ICBAM,
    RGA,
    SE,
    SRM,
    CoordinateAttention,
    MultiScaleAttention,
    SimAM,
    create_attention,
)
from vcjax.layers.attention.multiscale import MultiScaleSpatialGate
from vcjax.layers.conv import Conv, ConvNormAct, DepthwiseConv
from vcjax.layers.deformable import DeformableConv
from vcjax.layers.dense import Dense, Mlp
from vcjax.layers.dropout import Dropout, DropPath
from vcjax.layers.inception import InceptionD
from vcjax.layers.inverted_residual import InvertedResidual
from vcjax.layers.msccf import MSCCF
from vcjax.layers.norm import BatchNorm, GroupNorm, LayerNorm
from vcjax.layers.patches import PatchEmbedding
from vcjax.layers.pyramids import FPN, SimplePyramid
from vcjax.layers.scale_fusion import ComplementaryFusion, WeightedPyramid
from vcjax.layers.sparse_attention import SparseAttention
from vcjax.layers.transformer import EncoderBlock, SelfAttention
from vcjax.layers.windows import WindowAttention, WindowBlock

__all__ = [
    "ATTENTION_BLOCKS",
    "CBAM",
    "ECA",
    "FPN",
    "GC",
    "ICBAM",
    "MSCCF",
    "RGA",
    "SE",
    "SRM",
    "BatchNorm",
    "ComplementaryFusion",
    "Conv",
    "ConvNormAct",
    "CoordinateAttention",
    "DeformableConv",
    "Dense",
    "DepthwiseConv",
    "DropPath",
    "Dropout",
    "EncoderBlock",
    "GroupNorm",
    "InceptionD",
    "InvertedResidual",
    "LayerNorm",
    "Mlp",
    "MultiScaleAttention",
    "MultiScaleSpatialGate",
    "PatchEmbedding",
    "SelfAttention",
    "SimAM",
    "SimplePyramid",
    "SparseAttention",
    "WeightedPyramid",
    "WindowAttention",
    "WindowBlock",
    "create_attention",
]
