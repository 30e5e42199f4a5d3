"""The initial weights and the preprocessing of a new run."""

from pathlib import Path
from typing import Any

from vcjax.api.warm_start import find_source_run, load_weights_from_run
from vcjax.config.schema import Config
from vcjax.data.records import Dataset
from vcjax.errors import VcjaxError
from vcjax.models import Classifier, HubCheckpoint, Model, get_model_spec
from vcjax.models.classifier import HEAD_NAMES
from vcjax.models.variables import Variables, get_variable_shapes, init_variables
from vcjax.preprocessing import Preprocessing
from vcjax.tasks.registry import get_task_class
from vcjax.weights.catalog import get_default_checkpoint, is_hub_tag


def describe_initial_weights(config: Config) -> str | None:
    """Describe the weights that a run starts from, for logs and reports.

    Args:
        config: The run's config.

    Returns:
        The hub names, files or source run, and any pre-fine-tuning. None if the run trains from scratch.

    Raises:
        VcjaxError: If the config's weight settings contradict each other.
    """
    sources = _resolve_weight_sources(config)
    if find_source_run(config):
        return sources.get("backbone")
    return get_task_class(config.task).describe_initial_weights(config, sources)


def initialize_model(config: Config, dataset: Dataset) -> tuple[Preprocessing, Variables]:
    """Create the initial variables of a run: random, from checkpoints, or from an earlier run.

    Args:
        config: The run's config.
        dataset: The dataset, with the labels that the run trains on.

    Returns:
        The run's preprocessing, which combines the normalization of the weights with the resizing of the config, and
        the variables.

    Raises:
        VcjaxError: If the config is invalid, or if the weights cannot be loaded.
    """
    task_class = get_task_class(config.task)
    task_class.validate_config(config)
    model = task_class.build_model(config, dataset.classes)
    params = get_variable_shapes(model)["params"]  # Tracing rejects invalid model fields before any download.
    if config.probe and ("head2" in params or "bias" not in params.get("head", ())):
        raise VcjaxError(f"probe=true requires a model with exactly one head, with a bias; got model={config.model!r}.")

    sources = _resolve_weight_sources(config)
    if not sources:
        variables = init_variables(model, config.seed)
    elif source_run := find_source_run(config):
        model, variables = load_weights_from_run(source_run, model, dataset.classes, config)
    else:
        model, variables = _load_checkpoints(config, model, sources)
    return task_class.resolve_preprocessing(config, dataset, model.preprocessing), variables


def truncate_heads(variables: Variables, class_count: int) -> Variables:
    """Remove the last outputs of a classifier's untrained heads. The class count is known only after splitting.

    Args:
        variables: The result of `initialize_model`.
        class_count: Number of classes to keep.

    Returns:
        The variables with smaller heads. Variables of a model that is not a classifier are unchanged.
    """
    params = variables["params"]
    heads = {
        head_name: {leaf_name: array[..., :class_count] for leaf_name, array in params[head_name].items()}
        for head_name in HEAD_NAMES
        if head_name in params
    }
    return variables | {"params": params | heads}


def _resolve_weight_sources(config: Config) -> dict[str, str]:
    """Return the hub name or path of each backbone's weights. The dict is empty if the run trains from scratch."""
    for key, weights in {"weights": config.weights, "vit_weights": config.vit_weights}.items():
        if weights and not config.pretrained:
            raise VcjaxError(f"{key} is {weights!r} but pretrained is false. Add --config.pretrained=true.")
    if find_source_run(config) and (config.vit_weights or config.prefinetune.methods):
        raise VcjaxError(
            f"weights={config.weights!r} is a run, which provides all weights. "
            "It cannot be combined with vit_weights or prefinetune."
        )
    checkpoints = get_model_spec(config.model).checkpoints
    if config.vit_weights and "vit" not in checkpoints:
        raise VcjaxError(
            f"vit_weights requires a model with a second backbone, such as msptf; got model={config.model!r}. "
            "Set weights instead."
        )
    if not config.pretrained:
        return {}
    sources = {"backbone": config.weights or get_default_checkpoint(config.model).name}
    if config.vit_weights:
        sources["vit"] = config.vit_weights
    return sources | {name: checkpoint.name for name, checkpoint in checkpoints.items() if name not in sources}


def _load_checkpoints(config: Config, model: Model, sources: dict[str, str]) -> tuple[Any, Variables]:
    # These modules import the hub client, which is slow to load.
    from vcjax.weights.backbones import load_backbones
    from vcjax.weights.checkpoint import read_checkpoint
    from vcjax.weights.pretrained import load_pretrained

    defaults = get_model_spec(config.model).checkpoints
    if isinstance(model, Classifier) and not model.backbones:
        tag, file = _parse_weight_source(sources["backbone"], defaults.get("backbone"))
        return load_pretrained(
            f"{config.model}.{tag}",
            file=file,
            num_classes=model.num_classes,
            new_head=True,
            image_size=config.image_size,
            seed=config.seed,
            **config.model_args,
        )
    checkpoints = {}
    for module_name, backbone_name in get_task_class(config.task).get_pretrained_modules(config, sources).items():
        tag, file = _parse_weight_source(sources[backbone_name], defaults.get(backbone_name))
        checkpoints[module_name] = read_checkpoint(config.model, tag, file, backbone_name)
    return load_backbones(model, checkpoints, config.seed)


def _parse_weight_source(source: str, default: HubCheckpoint | None) -> tuple[str, str | None]:
    """Return `(tag, None)` if `source` is a hub name with the architecture of `default`, and else `("", source)`."""
    architecture, _, tag = source.partition(".")
    is_hub_name = default is not None and architecture == default.architecture and is_hub_tag(tag)
    return (tag, None) if is_hub_name and not Path(source).is_file() else ("", source)
