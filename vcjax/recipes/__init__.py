"""Training recipes: the config that trains each model."""

from collections.abc import Callable

from vcjax.config.schema import Config
from vcjax.errors import VcjaxError, format_suggestion
from vcjax.models import get_model_spec
from vcjax.recipes import defaults, dsicbam, indvit, msptf, reid, simam
from vcjax.recipes.defaults import select_default_recipe

__all__ = ["recipe", "select_default_recipe"]

# By `ModelSpec.recipe`. Each function takes the name of a model.
_RECIPES: dict[str, Callable[[str], Config]] = {
    "dsicbam": dsicbam.get_paper_config,
    "indvit": indvit.get_paper_config,
    "msptf": msptf.get_paper_config,
    "reid": reid.get_paper_config,
    "simam": simam.get_paper_config,
    "vit_finetune": defaults.get_vit_finetune_config,
}


def recipe(model: str) -> Config:
    """Return the training config of the paper that proposes a model or uses it as a baseline.

    Args:
        model: One of `list_models()`.

    Returns:
        The config. It starts from pretrained weights if the model has any.

    Raises:
        VcjaxError: If `model` is not registered, or if its `ModelSpec` names an unknown recipe.
    """
    recipe_id = get_model_spec(model).recipe
    if recipe_id not in _RECIPES:
        raise VcjaxError(
            f"The ModelSpec of {model} has the unknown recipe={recipe_id!r}. {format_suggestion(recipe_id, _RECIPES)}"
        )
    return _RECIPES[recipe_id](model)
