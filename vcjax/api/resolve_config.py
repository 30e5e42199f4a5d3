"""Resolving the arguments of a training command to a config."""

from collections.abc import Mapping
from typing import Any

from vcjax.config.schema import Config, PrefinetuneConfig
from vcjax.console import get_logger
from vcjax.data.records import Dataset
from vcjax.errors import VcjaxError
from vcjax.files import PathLike, expand_home
from vcjax.ops.devices import Devices
from vcjax.recipes import recipe, select_default_recipe
from vcjax.runs.directory import RunDirectory
from vcjax.tasks.registry import get_task_class

logger = get_logger(__name__)

# The defaults of the keys that describe a source run's dataset, and do not carry over to another.
_DATASET_SPECIFIC_DEFAULTS = {
    "data.classes": None,
    "data.group_pattern": None,
    "data.labels": "own",
    "data.per_class": None,
}


def validate_overrides(overrides: Mapping[str, Any], source_run: PathLike | None = None) -> None:
    """Validate a training command's config before its data is downloaded, if the config is independent of the data.

    Args:
        overrides: Values by dotted config key.
        source_run: The run whose weights and config the new run starts from.

    Raises:
        VcjaxError: If `overrides` names a model, there is no `source_run`, and the resulting config is invalid.
    """
    if source_run is None and "model" in overrides:
        config = recipe(overrides["model"]).override(overrides)
        get_task_class(config.task).validate_config(config)


def resolve_config(
    dataset: Dataset, out: PathLike, overrides: Mapping[str, Any], source_run: PathLike | None = None
) -> Config:
    """Select the base config of a training command, and apply the overrides.

    The base is the recipe of `overrides["model"]`, the config of `source_run`, or the default recipe. If `out` is
    already a run, its stored config replaces the latter two, so that it resumes on different hardware.

    Args:
        dataset: The training data, for which the default recipe is selected.
        out: The run directory.
        overrides: Values by dotted config key.
        source_run: The run whose weights and config the new run starts from.

    Returns:
        The config, which is identical in all processes.
    """
    if source_run is not None:
        overrides = {**overrides, "weights": str(expand_home(source_run).resolve())}
    elif "model" in overrides:
        return recipe(overrides["model"]).override(overrides)
    devices = Devices()

    def select_config() -> Config:
        if RunDirectory(out).exists():
            return RunDirectory(out).read_info().config.override(overrides)
        if source_run is not None:
            return _derive_from_run(RunDirectory(source_run), overrides)
        config = select_default_recipe(dataset, overrides)
        logger.info(f"Chose {config.model} for the task {config.task} on {devices}. `--model` selects another.")
        return config

    return Config.model_validate(devices.broadcast_from_main(lambda: select_config().model_dump()))


def _derive_from_run(source_run: RunDirectory, overrides: Mapping[str, Any]) -> Config:
    source_config = source_run.read_info().config
    if overrides.get("model", source_config.model) != source_config.model:
        raise VcjaxError(
            f"{source_run.path} is a {source_config.model}, so model={overrides['model']!r} cannot start from it."
        )
    changes_task = overrides.get("task", source_config.task) != source_config.task
    if source_config.epochs == 0 and changes_task:  # epochs=0 requires a classifier's linear probe
        overrides = {"epochs": recipe(source_config.model).epochs, **overrides}
    initialization = {"pretrained": True, "vit_weights": None, "prefinetune": PrefinetuneConfig()}
    return source_config.model_copy(update=initialization).override({**_DATASET_SPECIFIC_DEFAULTS, **overrides})
