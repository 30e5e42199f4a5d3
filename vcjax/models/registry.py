"""The registry of named models."""

import dataclasses
import functools
import typing
from collections.abc import Mapping
from typing import Any

import pydantic

from vcjax.errors import VcjaxError, format_suggestion
from vcjax.models.base import Model
from vcjax.models.presets import PRESETS
from vcjax.models.spec import ModelSpec
from vcjax.preprocessing import Size, to_size

_ModelT = typing.TypeVar("_ModelT", bound=Model)
_MODEL_SPECS: dict[str, ModelSpec] = dict(PRESETS)


def register_model(name: str, spec: ModelSpec) -> None:
    """Add a model to the registry of this process.

    A run stores only the name of its model, so a process that loads the run must register the model too.

    Args:
        name: The name that `create_model`, `recipe` and `load_pretrained` will accept.
        spec: The model's builder and metadata.

    Raises:
        VcjaxError: If `name` is already registered, or contains a dot, which separates a name from a hub tag.
    """
    if name in _MODEL_SPECS:
        raise VcjaxError(f"name={name!r} is already registered.")
    if "." in name:
        raise VcjaxError(f"name must not contain '.', which starts a hub tag; got {name!r}.")
    _MODEL_SPECS[name] = spec


def list_models() -> list[str]:
    """Return the names that `create_model` accepts, in alphabetical order."""
    return sorted(_MODEL_SPECS)


def get_model_spec(name: str) -> ModelSpec:
    """Return the builder and metadata of a registered model.

    Args:
        name: One of `list_models()`.

    Returns:
        The model's spec.

    Raises:
        VcjaxError: If `name` is not registered.
    """
    if name not in _MODEL_SPECS:
        raise VcjaxError(f"There is no model called {name!r}. {format_suggestion(name, _MODEL_SPECS)}")
    return _MODEL_SPECS[name]


@functools.cache
def find_key_map_id(model_class: type) -> str:
    """Return the key map for a module that has no registered name, such as a backbone.

    Args:
        model_class: The module's class.

    Returns:
        The `key_map` of the first registered spec that has one and builds a module of exactly this class.

    Raises:
        VcjaxError: If there is no such spec.
    """
    for spec in _MODEL_SPECS.values():
        if spec.key_map and type(spec.builder()) is model_class:
            return spec.key_map
    raise VcjaxError(f"No ModelSpec has a key_map for {model_class.__name__}, so it cannot load a state dict.")


def create_model(name: str, *, image_size: int | Size | None = None, **fields: Any) -> Any:
    """Create a registered model, without variables.

    Args:
        name: One of `list_models()`.
        image_size: The input size as one number or (height, width), to override the model's default.
        **fields: Fields of the model's class, such as `num_classes` or `drop_path`. A dict sets the fields of a
            submodel, as in `backbone={"drop_path": 0.1}`.

    Returns:
        A Flax Linen module.

    Raises:
        VcjaxError: If `name` is not registered, or if a field is unknown or its value is invalid.
    """
    model = _replace_fields(get_model_spec(name).builder(), name, fields)
    if image_size is None:
        return model
    return model.clone(preprocessing=dataclasses.replace(model.preprocessing, size=to_size(image_size)))


def _replace_fields(model: _ModelT, display_name: str, fields: Mapping[str, Any]) -> _ModelT:
    """Return a copy of `model` with validated `fields`. Error messages refer to the model as `display_name`."""
    return model.clone(**{key: _validate_field(model, display_name, key, value) for key, value in fields.items()})


def _validate_field(model: Model, display_name: str, key: str, value: Any) -> Any:
    """Convert `value` to the type of the field `key`. For example, a list from a config file becomes a tuple."""
    field_types = {
        field.name: field.type for field in dataclasses.fields(model) if field.name not in ("name", "parent")
    }
    if key not in field_types:
        raise VcjaxError(f"{display_name} has no option {key!r}. {format_suggestion(key, field_types)}")

    current_value = getattr(model, key)
    if isinstance(current_value, Model):
        if isinstance(value, Model):
            return value
        if isinstance(value, Mapping):
            return _replace_fields(current_value, f"The {key} of {display_name}", value)
        raise VcjaxError(
            f"{display_name} cannot take {key}={value!r}: {key} is a submodel. Set its fields, such as {key}.drop_path."
        )
    try:
        return pydantic.TypeAdapter(typing.cast(type, field_types[key])).validate_python(value)
    except pydantic.ValidationError as error:
        raise VcjaxError(f"{display_name} cannot take {key}={value!r}: {error.errors()[0]['msg']}.") from None
