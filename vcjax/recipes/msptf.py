"""Recipes of the detectors. The MSPTF paper specifies none, so they follow Swin's detection recipe, MAE and MoBY."""

from typing import Any

from vcjax.config.data import AugmentConfig, DataConfig
from vcjax.config.optimizer import OptimizerConfig
from vcjax.config.schema import Config
from vcjax.errors import VcjaxError
from vcjax.models import CascadeRCNN, Detector, ResNet, create_model
from vcjax.recipes.base import get_small_backbone_args, make_model_config

_DATA_CONFIG = DataConfig(fractions=(0.8, 0.2, 0), crop_fraction=1)
_DEMO_MODEL_ARGS: dict[str, Any] = {
    "head": "dense",
    "pyramid_width": 32,
    "head_width": 128,
    "rois": 32,
    "anchor_scale": 4,
    "training_proposals": 128,
    "proposals": 64,
}


def get_paper_config(model: str = "msptf") -> Config:
    """Return Swin's detection recipe or, for a Cascade R-CNN with `head="dense"`, a short one that suits a CPU.

    Args:
        model: The name of a detector.

    Returns:
        The training config.

    Raises:
        VcjaxError: If `model` is not a detector.
    """
    detector = _create_detector(model)
    if isinstance(detector, CascadeRCNN) and detector.head == "dense":
        return _get_one_cycle_config(model, peak_learning_rate=4e-4 if isinstance(detector.backbone, ResNet) else 2e-4)
    return make_model_config(
        model,
        task="detect",
        image_size=800,
        epochs=36,
        batch_size=16,
        data=_DATA_CONFIG,
        augment=AugmentConfig(scales=(0.6, 0.8, 1)),
        optimizer=OptimizerConfig(
            learning_rate=1e-4,
            weight_decay=0.05,
            decay="kernels",
            schedule="step",
            warmup=0.1,
            warmup_start=0.001,
            milestones=(27 / 36, 33 / 36),
        ),
    )


def get_demo_config(model: str = "msptf_tiny") -> Config:
    """Return a config that learns the synthetic demo dataset from scratch, on two CPU cores and without a download.

    Args:
        model: The name of a detector.

    Returns:
        The training config.

    Raises:
        VcjaxError: If `model` is not a detector.
    """
    _create_detector(model)
    model_args = _DEMO_MODEL_ARGS | get_small_backbone_args(model)
    overrides = {"model": model, "pretrained": False, "image_size": 128, "epochs": 8, "optimizer.learning_rate": 2e-3}
    overrides |= {f"model_args.{key}": value for key, value in model_args.items()}
    return get_paper_config("msptf_tiny").override(overrides)


def get_prefinetune_config(config: Config, method: str, image_count: int) -> Config:
    """Return the config of one self-supervised pre-fine-tuning stage of a detector's backbone.

    Args:
        config: The detector's config. Values that `config.prefinetune` leaves unset are derived from it.
        method: The self-supervised task.
        image_count: Number of images that the stage trains on.

    Returns:
        The config of the stage.
    """
    settings = config.prefinetune
    batch_size = settings.batch_size or 4 * config.batch_size
    optimizer: dict[str, Any] = {
        "weight_decay": 0.05,
        "decay": "kernels",
        "warmup": 0.1,
        "heads_first": 0.1 if config.pretrained else 0.0,
    }
    if method == "mae":
        optimizer |= {"learning_rate": settings.learning_rate or 1.5e-4 * batch_size / 256, "betas": (0.9, 0.95)}
    else:
        optimizer |= {"learning_rate": settings.learning_rate or 1e-3 * batch_size / 512, "clip_norm": 5}
    # A longer queue would usually contain earlier keys of the query's image, which are false negatives.
    queue_size = settings.queue or min(4096, max(2, image_count // 3))
    return config.model_copy(
        update={
            "task": method,
            "epochs": settings.epochs or max(1, round(config.epochs * 50 / 36)),
            "batch_size": batch_size,
            "image_size": settings.image_size or min(224, max(32, config.image_size // 32 * 32)),
            "report": "last",
            "patience": None,  # Early stopping requires a test split, which a stage does not have.
            "data": DataConfig(fractions=(0.95, 0.05, 0), split_seed=config.data.split_seed, crop_fraction=0.5),
            "augment": AugmentConfig(),
            "optimizer": OptimizerConfig.model_validate(optimizer),
            "prefinetune": settings.model_copy(update={"queue": queue_size}),
        }
    )


def _create_detector(model: str) -> Detector:
    detector = create_model(model)
    if not isinstance(detector, Detector):
        raise VcjaxError(f"model must be a detector, such as msptf_tiny or cascade_rcnn_resnet18; got {model!r}.")
    return detector


def _get_one_cycle_config(model: str, peak_learning_rate: float) -> Config:
    return make_model_config(
        model,
        task="detect",
        image_size=512,
        epochs=12,
        batch_size=4,
        data=_DATA_CONFIG,
        augment=AugmentConfig(random_crop=False),
        optimizer=OptimizerConfig(
            learning_rate=peak_learning_rate,
            weight_decay=0.05,
            decay="kernels",
            schedule="one_cycle",
            warmup=0.3,
            clip_norm=10,
        ),
    )
