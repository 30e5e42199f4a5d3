"""Stateless array operations. Platform-specific kernels are selected only in this package."""

from vcjax.ops.activations import exp, silu
from vcjax.ops.attention import attention, compute_first_query_weights
from vcjax.ops.boxes import box_area, box_giou, box_iou, clip_boxes, has_area
from vcjax.ops.collectives import BATCH_AXIS, all_reduce_mean, gather_batch, make_example_keys, roll_global_batch
from vcjax.ops.conv import conv2d, depthwise_conv2d
from vcjax.ops.cpu.chunking import map_in_chunks
from vcjax.ops.deformable import deformable_conv2d
from vcjax.ops.linear import matmul
from vcjax.ops.nms import nms
from vcjax.ops.padding import make_valid_mask, pad_to_multiple
from vcjax.ops.pool import adaptive_avg_pool, avg_pool, max_pool, reduce_max
from vcjax.ops.resize import resize_bicubic
from vcjax.ops.roi_align import roi_align

__all__ = [
    "BATCH_AXIS",
    "adaptive_avg_pool",
    "all_reduce_mean",
    "attention",
    "avg_pool",
    "box_area",
    "box_giou",
    "box_iou",
    "clip_boxes",
    "compute_first_query_weights",
    "conv2d",
    "deformable_conv2d",
    "depthwise_conv2d",
    "exp",
    "gather_batch",
    "has_area",
    "make_example_keys",
    "make_valid_mask",
    "map_in_chunks",
    "matmul",
    "max_pool",
    "nms",
    "pad_to_multiple",
    "reduce_max",
    "resize_bicubic",
    "roi_align",
    "roll_global_batch",
    "silu",
]
