"""The recipes of the SimAM paper (Section IV-A)."""

from vcjax.config.data import AugmentConfig, DataConfig
from vcjax.config.optimizer import OptimizerConfig
from vcjax.config.schema import Config
from vcjax.models import PVT, ConViT, CrossViT, CSWin, LeViT, MaxViT, Swin, Visformer, ViT, create_model
from vcjax.recipes.base import make_model_config

_ADAM = OptimizerConfig(name="adam", learning_rate=1e-3, weight_decay=0, final_learning_rate=1e-7)
_SGD = OptimizerConfig(name="sgd", learning_rate=1e-3, weight_decay=1e-4, schedule="step", milestones=(0.25, 0.5, 0.75))
_TRANSFORMER_CLASSES = ConViT, CrossViT, CSWin, LeViT, MaxViT, PVT, Swin, Visformer, ViT


def get_paper_config(model: str = "simam_efficientnet_b4") -> Config:
    """Return the recipe of the SimAM paper, which trains transformers with SGD and other models with Adam.

    Args:
        model: One of `list_models()`.

    Returns:
        The training config.
    """
    module = create_model(model)
    return make_model_config(
        model,
        image_size=240 if isinstance(module, CrossViT) else 224,
        epochs=80,
        batch_size=32,
        data=DataConfig(crop_fraction=1),
        augment=AugmentConfig(random_crop=False, rotation=15, grayscale=0.1, posterize=0.5),
        optimizer=_SGD if isinstance(module, _TRANSFORMER_CLASSES) else _ADAM,
    )
