"""Conversion of PyTorch tensors to the axis order and grid size of Flax variables."""

import math
from typing import Any

import einops
import jax.numpy as jnp
import numpy as np

from vcjax.layers.patches import resample_position_embeddings
from vcjax.layers.positions import resample_grid
from vcjax.models import Classifier, CrossViT, MaxViT, ViT
from vcjax.models.base import VariablePath
from vcjax.preprocessing import Size

_GRID_PARAMETER_PREFIXES = ("pos_embed", "attention_biases", "relative_position_bias_table")


def convert_to_flax_layout(model: Classifier, path: VariablePath, tensor: np.ndarray, shape: tuple[int, ...]) -> Any:
    """Transpose a kernel, or resample a table of positions, to the shape of a Flax variable.

    Args:
        model: The classifier that has the variable.
        path: Path of the variable.
        tensor: The corresponding tensor of the PyTorch model.
        shape: Shape of the variable.

    Returns:
        The converted array. If `tensor` does not match the variable, the result's shape differs from `shape`.
    """
    leaf_name = path[-1]
    if isinstance(model, MaxViT) and path[-2] == "qkv" and tensor.shape[::-1] == shape:
        tensor = einops.rearrange(tensor, "(head qkv d) ... -> (qkv head d) ...", qkv=3, d=model.head_width)
    if leaf_name == "kernel":
        return _convert_kernel(tensor, shape)
    if leaf_name == "pos_embed" and isinstance(model, ViT | CrossViT):
        grid = model.grid if isinstance(model, ViT) else model.grid(path[1].removesuffix("_embed"))
        stored_grid = _infer_stored_grid(tensor.shape[1] - 1, grid) if tensor.ndim == 3 else None
        return resample_position_embeddings(jnp.asarray(tensor), stored_grid, grid) if stored_grid else tensor
    if leaf_name.startswith(_GRID_PARAMETER_PREFIXES) and len(shape) == 3:
        return _convert_grid(tensor.T if leaf_name == "attention_biases" else tensor, (shape[0], shape[1]))
    return tensor


def _convert_kernel(tensor: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Transpose `[out, in, ...]` to `[..., in, out]`. A dense layer and its equivalent convolution both match."""
    if len(shape) == 4 and tensor.shape == (shape[3], math.prod(shape[:3])):
        tensor = tensor.reshape(len(tensor), -1, *shape[:2])
    elif len(shape) == 2 and tensor.shape[2:] == (1, 1):
        tensor = tensor[:, :, 0, 0]
    return tensor.transpose(*range(2, tensor.ndim), 1, 0) if tensor.ndim >= 2 else tensor


def _convert_grid(tensor: np.ndarray, grid: Size) -> Any:
    """Resample `[1, width, rows, columns]`, `[1, positions, width]` or `[positions, width]` to `[*grid, width]`."""
    if tensor.ndim == 4 and len(tensor) == 1:
        return resample_grid(jnp.asarray(tensor[0].transpose(1, 2, 0)), grid)
    is_flattened_grid = tensor.ndim >= 2 and tensor.shape[:-2] in ((), (1,))
    if is_flattened_grid and (stored_grid := _infer_stored_grid(tensor.shape[-2], grid)):
        return resample_grid(jnp.asarray(tensor.reshape(*stored_grid, tensor.shape[-1])), grid)
    return tensor


def _infer_stored_grid(position_count: int, model_grid: Size) -> Size | None:
    """Infer the grid of a flattened table as timm does: `model_grid` if the count matches, and otherwise a square."""
    if position_count == math.prod(model_grid):
        return model_grid
    side = math.isqrt(max(position_count, 1))
    return (side, side) if side**2 == position_count else None
