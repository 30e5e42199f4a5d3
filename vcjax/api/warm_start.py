"""Warm starting: initialization of a new run from the weights of an earlier run, which may have other classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from vcjax.api.run import Run
from vcjax.config.schema import Config
from vcjax.errors import VcjaxError, format_truncated_list
from vcjax.files import expand_home
from vcjax.models import Classifier, Model
from vcjax.models.base import ClassAxis, VariablePath
from vcjax.models.variables import Variables, get_variable_shapes
from vcjax.runs.directory import RunDirectory
from vcjax.tasks.registry import get_task_class
from vcjax.weights.convert import initialize_missing_variables
from vcjax.weights.layout import convert_to_flax_layout


def find_source_run(config: Config) -> RunDirectory | None:
    """Return the run directory that `config.weights` names, or None if `config.weights` is not a directory."""
    return RunDirectory(config.weights) if config.weights and expand_home(config.weights).is_dir() else None


def load_weights_from_run(
    source_directory: RunDirectory, model: Model, classes: Sequence[str], config: Config
) -> tuple[Model, Variables]:
    """Initialize a model from the weights of an earlier run.

    A class that has the same name in both runs keeps its trained outputs. The outputs of other classes are randomly
    initialized.

    Args:
        source_directory: The earlier run.
        model: The model of the new run.
        classes: The class names of the new run.
        config: The config of the new run.

    Returns:
        `model` with the normalization of the earlier run, and its variables.

    Raises:
        VcjaxError: If the variables of the two models differ in anything but the class count and the size of a
            classifier's position embeddings.
    """
    source_run = Run(source_directory)
    model = model.clone(preprocessing=model.preprocessing.with_normalization(source_run.model.preprocessing))
    source_variables = traverse_util.flatten_dict(source_run.variables)
    shapes = traverse_util.flatten_dict(get_variable_shapes(model))
    class_axes = {path: class_axis for path in shapes if (class_axis := model.get_class_axis(path))}

    loaded = {path: array for path, array in source_variables.items() if path not in class_axes}
    loaded |= _resample_position_embeddings(model, loaded, shapes)
    mismatched_paths = source_variables.keys() ^ shapes.keys()
    if not mismatched_paths:
        mismatched_paths = {path for path, array in loaded.items() if array.shape != shapes[path].shape}
    if mismatched_paths:
        names = format_truncated_list(sorted("/".join(path[1:]) for path in mismatched_paths), 3)
        raise VcjaxError(
            f"The weights of {source_directory.path} do not match this model ({names}). "
            "Use the same model and image_size as that run."
        )
    variables = traverse_util.flatten_dict(initialize_missing_variables(model, loaded, config.seed))

    # Identity names are not comparable across datasets, so they are never matched.
    uses_identities = get_task_class(config.task).uses_identities or source_run.task_class.uses_identities
    source_labels = {} if uses_identities else {name: label for label, name in enumerate(source_run.classes)}
    label_pairs = [(label, source_labels[name]) for label, name in enumerate(classes) if name in source_labels]
    background_pair = (len(classes), len(source_run.classes))
    for path, class_axis in class_axes.items():
        pairs = [*label_pairs, background_pair] if class_axis.has_background else label_pairs
        variables[path] = _copy_class_outputs(variables[path], source_variables[path], pairs, class_axis)
    return model, traverse_util.unflatten_dict(variables)


def _resample_position_embeddings(
    model: Model, loaded: Mapping[VariablePath, Any], shapes: Mapping[VariablePath, Any]
) -> dict[VariablePath, Any]:
    """Return the position embeddings in `loaded`, resampled to the input size of `model` if it is a classifier."""
    if not isinstance(model, Classifier):
        return {}
    return {
        path: convert_to_flax_layout(model, path, array, shapes[path].shape)
        for path, array in loaded.items()
        if path[-1] == "pos_embed" and path in shapes
    }


def _copy_class_outputs(target: Any, source: Any, label_pairs: list[tuple[int, int]], class_axis: ClassAxis) -> Any:
    """Copy the entries of each (target label, source label) pair along the last axis of `source` into `target`."""
    width = class_axis.outputs_per_class
    target_indices, source_indices = (
        (labels[:, None] * width + np.arange(width)).ravel() for labels in np.array(label_pairs, int).reshape(-1, 2).T
    )
    return target.at[..., target_indices].set(jnp.asarray(source[..., source_indices]))
