"""Loading of pretrained weights into the backbones of a larger model."""

from collections.abc import Mapping
from typing import Any

from flax import traverse_util

from vcjax.errors import VcjaxError
from vcjax.models import Model
from vcjax.models.base import VariablePath
from vcjax.models.variables import Variables
from vcjax.preprocessing import Preprocessing
from vcjax.weights.checkpoint import Checkpoint
from vcjax.weights.convert import convert_state_dict_without_head, drop_unused_variables, initialize_missing_variables


def load_backbones(model: Model, checkpoints: Mapping[str, Checkpoint], seed: int = 0) -> tuple[Any, Variables]:
    """Load a checkpoint into each backbone of a model, and randomly initialize all other variables.

    Args:
        model: A model that has classifiers as fields.
        checkpoints: The checkpoint for each of those fields, by field name.
        seed: Random seed for the other variables.

    Returns:
        The model and its variables. Each backbone has the normalization of its checkpoint, and the model has that of
        the first backbone in `checkpoints`.

    Raises:
        VcjaxError: If a checkpoint does not match its backbone.
    """
    loaded: dict[VariablePath, Any] = {}
    backbones: dict[str, Any] = {}
    for name, checkpoint in checkpoints.items():
        backbone = getattr(model, name)
        backbones[name] = _with_normalization(backbone, checkpoint.preprocessing or backbone.preprocessing)
        try:
            loaded |= _nest_paths(convert_state_dict_without_head(backbone, checkpoint.state_dict), name)
        except VcjaxError as error:
            raise VcjaxError(
                f"Cannot load {checkpoint.name} as a {type(backbone).__name__} backbone. {error}"
            ) from None
    first_backbone = next(iter(backbones.values()))
    model = _with_normalization(model.clone(**backbones), first_backbone.preprocessing)
    return model, initialize_missing_variables(model, drop_unused_variables(model, loaded), seed)


def replace_backbone_variables(variables: Variables, name: str, backbone_variables: Variables) -> Variables:
    """Replace the variables of one backbone of a model.

    Args:
        variables: The model's variables.
        name: The model's field that holds the backbone.
        backbone_variables: Variables of the backbone as a separate model. Paths that `variables` lacks are ignored.

    Returns:
        A copy of `variables` with the new values.
    """
    replacements = _nest_paths(traverse_util.flatten_dict(backbone_variables), name)
    current = traverse_util.flatten_dict(variables)
    return traverse_util.unflatten_dict({path: replacements.get(path, array) for path, array in current.items()})


def _nest_paths(arrays: Mapping[VariablePath, Any], name: str) -> dict[VariablePath, Any]:
    """Insert the submodule `name` after the collection in each path."""
    return {(path[0], name, *path[1:]): array for path, array in arrays.items()}


def _with_normalization(model: Model, source: Preprocessing) -> Model:
    return model.clone(preprocessing=model.preprocessing.with_normalization(source))
