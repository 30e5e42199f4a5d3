"""Conversion of a PyTorch state dict to a model's variables."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from vcjax.errors import VcjaxError, format_truncated_list
from vcjax.models import Classifier, Model
from vcjax.models.base import VariablePath
from vcjax.models.variables import Variables, get_variable_shapes, init_variables
from vcjax.weights.key_maps import select_key_map
from vcjax.weights.layout import convert_to_flax_layout

_HEAD_BIAS_PATH = ("params", "head", "bias")
_IGNORED_BUFFER_SUFFIXES = (".num_batches_tracked", ".relative_position_index", ".attn_mask", ".attention_bias_idxs")


def from_state_dict(
    model: Classifier,
    state_dict: Mapping[str, Any],
    *,
    keep_head: bool = True,
    seed: int = 0,
    key_map: str | None = None,
) -> Variables:
    """Create all variables of a classifier from a PyTorch state dict.

    Args:
        model: The classifier.
        state_dict: Arrays by PyTorch key.
        keep_head: Whether to load the classification head instead of initializing it.
        seed: Random seed for the variables that are not loaded, such as those that the PyTorch model does not have.
        key_map: A `ModelSpec.key_map`. Defaults to the one that is registered for the class of `model`.

    Returns:
        The model's variables.

    Raises:
        VcjaxError: If a tensor is missing, is unused, has the wrong shape or has invalid values.
    """
    if model.num_classes:
        return initialize_missing_variables(model, convert_state_dict(model, state_dict, keep_head, key_map), seed)
    loaded = convert_state_dict_without_head(model, state_dict, key_map)
    return initialize_missing_variables(model, drop_unused_variables(model, loaded), seed)


def get_checkpoint_class_count(
    model: Classifier, state_dict: Mapping[str, Any], key_map: str | None = None
) -> int | None:
    """Return the number of classes of the classification head in a state dict.

    Args:
        model: The classifier that the state dict is for.
        state_dict: Arrays by PyTorch key.
        key_map: A `ModelSpec.key_map`. Defaults to the one that is registered for the class of `model`.

    Returns:
        The size of the head's bias, or None if the state dict has no head.
    """
    key = select_key_map(model, [_HEAD_BIAS_PATH], state_dict, key_map)(_HEAD_BIAS_PATH)
    return state_dict[key].size if key is not None and key in state_dict else None


def convert_state_dict(
    model: Classifier, state_dict: Mapping[str, Any], keep_head: bool, key_map: str | None = None
) -> dict[VariablePath, Any]:
    """Validate the tensors of a state dict and convert them to the Flax layout.

    Args:
        model: The classifier that the state dict is for.
        state_dict: Arrays by PyTorch key.
        keep_head: Whether to convert the classification head. If false, the head may have any shape or be absent.
        key_map: A `ModelSpec.key_map`. Defaults to the one that is registered for the class of `model`.

    Returns:
        The converted arrays by variable path.

    Raises:
        VcjaxError: If a tensor is missing, is unused, has the wrong shape or has invalid values.
    """
    shapes = traverse_util.flatten_dict(get_variable_shapes(model))
    get_key = select_key_map(model, shapes, state_dict, key_map)
    unused = {key for key in state_dict if not key.endswith(_IGNORED_BUFFER_SUFFIXES)}
    if _HEAD_BIAS_PATH not in shapes:
        # A head without a bias follows a re-identification neck, so the checkpoint's head does not apply to its input.
        keep_head = False
        unused.discard(get_key(_HEAD_BIAS_PATH))

    loaded: dict[VariablePath, Any] = {}
    missing, mismatched, invalid = [], [], []
    for path, expected in shapes.items():
        key = get_key(path)
        unused.discard(key)
        if key is None or (model.get_class_axis(path) and not keep_head):
            continue
        if key not in state_dict:
            missing.append(key)
            continue
        tensor = np.asarray(state_dict[key])
        if reason := _describe_invalid_values(tensor, path):
            invalid.append(f"{key} ({reason})")
            continue
        loaded[path] = convert_to_flax_layout(model, path, tensor.astype(expected.dtype, copy=False), expected.shape)
        if loaded[path].shape != expected.shape:
            mismatched.append(f"{key} {list(tensor.shape)} ({tensor.size:,} values, expected {expected.size:,})")

    errors = {"missing": missing, "unused": sorted(unused), "wrong shape": mismatched, "invalid values": invalid}
    if any(errors.values()):
        summary = "; ".join(f"{category}: {format_truncated_list(keys)}" for category, keys in errors.items() if keys)
        raise VcjaxError(f"The state dict does not match the model ({summary}).")
    return loaded


def convert_state_dict_without_head(
    model: Classifier, state_dict: Mapping[str, Any], key_map: str | None = None
) -> dict[VariablePath, Any]:
    """Call `convert_state_dict` with `keep_head=False` for a classifier that may have no head."""
    # With a head in the model, the checkpoint's head is skipped instead of being reported as unused.
    return convert_state_dict(model.clone(num_classes=1), state_dict, keep_head=False, key_map=key_map)


def drop_unused_variables(model: Model, loaded: Mapping[VariablePath, Any]) -> dict[VariablePath, Any]:
    """Return the entries of `loaded` whose paths are variables of `model`."""
    paths = traverse_util.flatten_dict(get_variable_shapes(model))
    return {path: array for path, array in loaded.items() if path in paths}


def initialize_missing_variables(model: Model, loaded: dict[VariablePath, Any], seed: int) -> Variables:
    """Combine loaded arrays with randomly initialized values for all other variables.

    Args:
        model: Any model.
        loaded: Arrays by variable path.
        seed: Random seed for the other variables.

    Returns:
        The model's variables.
    """
    initialized = traverse_util.flatten_dict(init_variables(model, seed, skip=loaded.keys()))
    return traverse_util.unflatten_dict(initialized | jax.tree.map(jnp.asarray, loaded))


def _describe_invalid_values(tensor: np.ndarray, path: VariablePath) -> str | None:
    if not jnp.issubdtype(tensor.dtype, jnp.floating):
        return f"{tensor.dtype}, not floating point"
    if not np.isfinite(tensor).all():
        return "NaN or infinite"
    if path[-1] == "var" and (tensor < 0).any():
        return "negative variance"
    return None
