"""Conversion of Flax variables to the state dicts of the PyTorch references."""

import math
import re
from typing import Any

import numpy as np
import torch
from flax import traverse_util
from torch import Tensor

from experiments.torch_reference import indvit
from vcjax.models import CascadeRCNN, Classifier, DSICBAMNet, INDViT
from vcjax.models.detection import MSPTF
from vcjax.models.variables import Variables
from vcjax.weights.key_maps import get_torch_key

StateDict = dict[str, Tensor]

# Parameters that have the same layout in both frameworks.
_UNTRANSPOSED_PARAMS = ("cls_token", "pos_embed", "relative_position_bias_table")
# State-dict entries that have no Flax variable.
_TORCH_ONLY_SUFFIXES = ("num_batches_tracked", "neck.bias")
_ANCHORS_PER_POSITION = 3


def convert_to_state_dict(module: Any, variables: Variables) -> StateDict:
    """Convert Flax variables to PyTorch's keys and layouts.

    Args:
        module: The Flax module that `variables` belong to, or None. If it is a `Classifier`, the variables that timm's
            model has get timm's keys. All other variables keep their Flax module names.
        variables: Any subset of the module's collections, or a tree of the same structure such as their gradients.

    Returns:
        Copies of the arrays as tensors.
    """
    default_model = DSICBAMNet()  # Its key map renames no submodule.
    model = module if isinstance(module, Classifier) else default_model
    state_dict: dict[str, Any] = {}
    for path, value in traverse_util.flatten_dict(variables).items():
        array = np.array(value)
        if path[-1] not in _UNTRANSPOSED_PARAMS:
            array = array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T
        key = get_torch_key(model, path) or get_torch_key(default_model, path)
        state_dict[str(key)] = torch.tensor(array)
    return state_dict


def load_flax_variables(torch_model: Any, model: Any, variables: Variables) -> Any:
    """Copy the variables of a Flax module into its PyTorch reference.

    Args:
        torch_model: The reference, which is modified in place.
        model: The Flax module.
        variables: All variables of `model`.

    Returns:
        `torch_model`.

    Raises:
        ValueError: If `torch_model` has a tensor that `variables` lacks, or the reverse.
    """
    if isinstance(model, CascadeRCNN):
        state_dict = _convert_detector(torch_model, model, variables)
    elif isinstance(model, INDViT):
        state_dict = indvit.convert_params_to_state_dict(variables["params"])
    else:
        state_dict = convert_to_state_dict(model, variables)
    missing_keys, unexpected_keys = torch_model.load_state_dict(state_dict, strict=False)
    missing_keys = [key for key in missing_keys if not key.endswith(_TORCH_ONLY_SUFFIXES)]
    if missing_keys or unexpected_keys:
        raise ValueError(f"variables do not match torch_model: {missing_keys=}, {unexpected_keys=}.")
    return torch_model


def to_torchvision_fpn_key(key: str) -> str:
    """Rename the layers of vcjax's FPN to those of torchvision's `FeaturePyramidNetwork`.

    Args:
        key: A key from `convert_to_state_dict`, such as `lateral1.weight`.

    Returns:
        torchvision's key, such as `inner_blocks.0.0.weight`.
    """
    key = re.sub(r"lateral(\d)", lambda match: f"inner_blocks.{int(match[1]) - 1}.0", key)
    return re.sub(r"output(\d)", lambda match: f"layer_blocks.{int(match[1]) - 1}.0", key)


def _convert_detector(torch_model: Any, model: CascadeRCNN, variables: Variables) -> StateDict:
    """Convert an MSPTF, or a one-stage Cascade R-CNN with a ResNet backbone."""

    def convert_submodule(name: str, prefix: str = "") -> StateDict:
        subtrees = {collection: tree[name] for collection, tree in variables.items() if name in tree}
        tensors = convert_to_state_dict(getattr(model, name, None), subtrees)
        return {prefix + key: tensor for key, tensor in tensors.items()}

    fpn = convert_submodule("fpn", "backbone.fpn.")
    state_dict = {to_torchvision_fpn_key(key): tensor for key, tensor in fpn.items()}
    state_dict |= _convert_rpn_head(convert_submodule("rpn"))
    if not isinstance(model, MSPTF):
        state_dict |= convert_submodule("backbone", "backbone.body.")
        return state_dict | _convert_box_head(convert_submodule("heads_0"))

    for stage in range(model.stages):
        state_dict |= convert_submodule(f"heads_{stage}", f"roi_heads.heads.{stage}.")
    fusion_names = [f"{layer}{level}" for layer in ("project", "fusion") for level in range(1, 5)]
    for name in ("backbone", "vit", *fusion_names):
        for key, tensor in convert_submodule(name, f"backbone.{name}.").items():
            state_dict[key] = _adapt_backbone_tensor(torch_model, key, tensor)
    for name in ("vit_mean", "vit_std"):
        state_dict[f"backbone.{name}"] = torch.tensor(np.array(variables["batch_stats"][name]))
    return state_dict


def _adapt_backbone_tensor(torch_model: Any, key: str, tensor: Tensor) -> Tensor:
    """Transpose the kernel of a transposed convolution, or crop a relative position bias table to timm's window."""
    if ".pyramid." in key and tensor.ndim == 4:
        return tensor.transpose(0, 1)
    if not key.endswith("bias_table"):
        return tensor
    # timm shrinks the window, and with it the table, if the feature map is smaller than the window.
    rows, columns = torch_model.get_submodule(key.rpartition(".")[0]).window_size
    table_size = math.isqrt(len(tensor))
    center = table_size // 2
    table = tensor.unflatten(0, (table_size, table_size))
    return table[center - rows + 1 : center + rows, center - columns + 1 : center + columns].flatten(0, 1)


def _convert_rpn_head(rpn: StateDict) -> StateDict:
    """Split vcjax's predictor, with a logit and four offsets for each anchor, into torchvision's two convolutions."""
    state_dict: dict[str, Any] = {}
    for param_name, trailing_shape in {"weight": (-1, 1, 1), "bias": ()}.items():
        predictor = rpn[f"predictor.{param_name}"].unflatten(0, (_ANCHORS_PER_POSITION, 5))
        state_dict |= {
            f"rpn.head.conv.0.0.{param_name}": rpn[f"conv.{param_name}"],
            f"rpn.head.cls_logits.{param_name}": predictor[:, 0].reshape(_ANCHORS_PER_POSITION, *trailing_shape),
            f"rpn.head.bbox_pred.{param_name}": predictor[:, 1:].reshape(4 * _ANCHORS_PER_POSITION, *trailing_shape),
        }
    return state_dict


def _convert_box_head(head: StateDict) -> StateDict:
    """Convert a dense box head to torchvision's, which flattens patches channels first and has the background first."""
    head = head | {"fc1.weight": head["fc1.weight"].unflatten(1, (7 * 7, -1)).mT.flatten(1)}
    state_dict: dict[str, Any] = {}
    for param_name in ("weight", "bias"):
        offsets = head[f"offsets.{param_name}"]
        state_dict |= {
            f"roi_heads.box_head.fc6.{param_name}": head[f"fc1.{param_name}"],
            f"roi_heads.box_head.fc7.{param_name}": head[f"fc2.{param_name}"],
            f"roi_heads.box_predictor.cls_score.{param_name}": head[f"scores.{param_name}"].roll(1, 0),
            # torchvision also has offsets for the background, which it never uses.
            f"roi_heads.box_predictor.bbox_pred.{param_name}": torch.cat([offsets[:4], offsets]),
        }
    return state_dict
