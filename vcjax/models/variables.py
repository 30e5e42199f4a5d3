"""Initialization and inspection of a model's variables, without running its forward pass."""

import functools
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
from flax import traverse_util

from vcjax.errors import VcjaxError
from vcjax.models.base import Model, VariablePath

Variables = dict[str, Any]
"""A model's variable collections, such as `params` and `batch_stats`, as nested dicts."""


def _init_on_default_input(model: Model, key: jax.Array) -> Variables:
    return dict(model.init(key, jnp.zeros((1, *model.preprocessing.size, 3))))


def get_variable_shapes(model: Model) -> Variables:
    """Trace a model to get the shapes and dtypes of its variables. Tracing also validates the model's fields.

    Args:
        model: Any model.

    Returns:
        The variables as `jax.ShapeDtypeStruct`s.

    Raises:
        VcjaxError: If the model cannot be built with its fields and input size.
    """
    try:
        return jax.eval_shape(lambda: _init_on_default_input(model, jax.random.key(0)))
    except (ValueError, ZeroDivisionError) as error:
        raise VcjaxError(f"Invalid model configuration: {error}") from error


def compute_embedding_width(model: Model, variables: Variables) -> int:
    """Trace a classifier to get the width of its `embedding` feature.

    Args:
        model: A classifier.
        variables: Its variables, or their shapes.

    Returns:
        The size of the embedding's last axis.
    """
    images = jax.ShapeDtypeStruct((1, *model.preprocessing.size, 3), jnp.float32)
    features = jax.eval_shape(functools.partial(model.apply, method="features"), variables, images)
    return features["embedding"].shape[-1]


def list_layer_groups(model: Model) -> list[list[str]]:
    """Group a model's top-level parameter names into layers, for freezing and layer-wise learning rate decay.

    Args:
        model: Any model.

    Returns:
        The groups in order of first use. A name that has no kernel, such as a norm, joins the next group, or the last
        group if no kernel follows it.
    """
    groups: list[list[str]] = [[]]

    # The names are collected during tracing, because `jax.eval_shape` sorts the keys of its result.
    def collect_groups() -> None:
        for name, params in _init_on_default_input(model, jax.random.key(0))["params"].items():
            groups[-1].append(name)
            if any(path[-1] == "kernel" for path in traverse_util.flatten_dict({name: params})):
                groups.append([])

    jax.eval_shape(collect_groups)
    trailing_names = groups.pop()
    groups[-1] += trailing_names
    return groups


def init_variables(model: Model, seed: int = 0, skip: Collection[VariablePath] = ()) -> Variables:
    """Randomly initialize a model's variables.

    Args:
        model: Any model.
        seed: The random seed.
        skip: Paths of variables to leave out, usually because they are loaded from a checkpoint.

    Returns:
        All variables whose paths are not in `skip`.
    """

    def initialize(key: jax.Array) -> Variables:
        variables = traverse_util.flatten_dict(_init_on_default_input(model, key))
        return traverse_util.unflatten_dict({path: value for path, value in variables.items() if path not in skip})

    # Under jit, the forward pass and the skipped variables are dead code. The rbg generator compiles twice as fast as
    # the default one.
    return jax.jit(initialize)(jax.random.key(seed, impl="rbg"))


def count_parameters(variables: Variables) -> int:
    """Count the trainable parameters.

    Args:
        variables: A model's variables, or their shapes.

    Returns:
        The total size of the arrays in the `params` collection.
    """
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
