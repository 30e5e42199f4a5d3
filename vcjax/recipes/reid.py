"""The re-identification recipe. The paper specifies only Adam and the loss; the rest follows Luo et al. (2019)."""

from vcjax.config.data import AugmentConfig, DataConfig
from vcjax.config.loss import LossConfig
from vcjax.config.optimizer import OptimizerConfig
from vcjax.config.schema import Config
from vcjax.recipes.base import make_model_config


def get_paper_config(model: str = "reid_multiscale") -> Config:
    """Return the recipe of the re-identification paper.

    Args:
        model: One of `list_models()`.

    Returns:
        The training config.
    """
    return make_model_config(
        model,
        task="reid",
        image_size=256,
        epochs=120,
        batch_size=64,
        data=DataConfig(crop_fraction=1),
        augment=AugmentConfig(random_crop=False, pad=0.04, erase=0.5),
        loss=LossConfig(cross_entropy=2, label_smoothing=0.1, triplet=1),
        optimizer=OptimizerConfig(
            name="adam",
            learning_rate=3.5e-4,
            weight_decay=5e-4,
            schedule="step",
            warmup=10 / 120,
            warmup_start=0.01,
            milestones=(40 / 120, 70 / 120),
        ),
    )
