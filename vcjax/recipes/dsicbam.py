"""The recipe of DSICBAMNet and its baselines. The paper specifies only the augmentation; vcjax sets the rest."""

from vcjax.config.data import AugmentConfig
from vcjax.config.optimizer import OptimizerConfig
from vcjax.config.schema import Config
from vcjax.recipes.base import make_model_config


def get_paper_config(model: str = "dsicbamnet") -> Config:
    """Return the recipe of the DSICBAMNet paper.

    Args:
        model: One of `list_models()`.

    Returns:
        The training config.
    """
    # VGG-11 is deep and has no BatchNorm. At the higher learning rate, its accuracy stays at that of random guessing.
    learning_rate = 1e-4 if model == "vgg11" else 1e-3
    return make_model_config(
        model,
        image_size=224,
        epochs=100,
        batch_size=32,
        augment=AugmentConfig(brightness=0.2),
        optimizer=OptimizerConfig(name="adam", learning_rate=learning_rate, weight_decay=0),
    )
