"""The recipe of the IND-ViT paper (Section 4.3), for IND-ViT and its baselines."""

from vcjax.config.loss import LossConfig
from vcjax.config.optimizer import OptimizerConfig
from vcjax.config.schema import Config
from vcjax.models import INDViT, create_model
from vcjax.recipes.base import make_model_config


def get_paper_config(model: str = "indvit") -> Config:
    """Return the recipe of the IND-ViT paper. Only IND-ViT itself uses the contrastive loss.

    Args:
        model: One of `list_models()`.

    Returns:
        The training config.
    """
    return make_model_config(
        model,
        image_size=224,
        epochs=100,
        batch_size=32,
        loss=LossConfig(contrastive=1.0 if isinstance(create_model(model), INDViT) else 0.0),
        optimizer=OptimizerConfig(name="adamw", learning_rate=1e-4, weight_decay=0.01, cycle_epochs=20),
    )


def get_demo_config(model: str = "indvit_tiny") -> Config:
    """Return a config that learns the synthetic demo dataset from scratch, on two CPU cores and without a download.

    Args:
        model: One of `list_models()`.

    Returns:
        The training config.
    """
    optimizer_overrides = {"optimizer.learning_rate": 1e-3, "optimizer.warmup": 0.1, "optimizer.clip_norm": 1.0}
    return get_paper_config(model).override(
        {"pretrained": False, "image_size": 48, "epochs": 12, **optimizer_overrides}
    )
