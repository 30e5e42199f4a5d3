"""The recipe that `vcjax train` selects from the dataset and the hardware if no model is given."""

import contextlib
import math
import statistics
from collections.abc import Mapping
from typing import Any

import jax

from vcjax.config.data import AugmentConfig, DataConfig
from vcjax.config.loss import LossConfig
from vcjax.config.optimizer import OptimizerConfig
from vcjax.config.schema import Config
from vcjax.config.task_specs import DEFAULT_TASK_ID
from vcjax.data.decode import UnreadableImageError, decode_image
from vcjax.data.records import Dataset
from vcjax.ops import dispatch
from vcjax.recipes import indvit, msptf, reid
from vcjax.recipes.base import make_model_config

_PATCH_SIZE = 14
_MIN_IMAGE_SIZE = 98
_MAX_IMAGE_SIZE = 224
_IMAGE_SIZE_SAMPLE_COUNT = 25
_SELECTION_KEYS = ("task", "pretrained", "image_size", "report", "patience")
"""The overrides that affect which recipe is selected."""
_CPU_PATCH_BUDGET = 165_000
"""Number of patches that a CPU trains on, summed over all epochs."""
_MIN_TRAINING_EXAMPLES = 800
"""Fine-tuning on fewer examples than this, which is 50 steps, is no more accurate than the linear probe."""


def select_default_recipe(dataset: Dataset, overrides: Mapping[str, Any] | None = None) -> Config:
    """Select a model and a training config that suit a dataset and the available devices.

    Args:
        dataset: The dataset to train on.
        overrides: The user's config values by dotted key. Some of them affect the selection.

    Returns:
        The config with `overrides` applied. The default batch size is rounded up to a multiple of the device count.
    """
    overrides = overrides or {}
    config = _select_recipe(dataset, overrides, dispatch.targets_cpu())
    device_count = jax.device_count()
    return config.override({"batch_size": math.ceil(config.batch_size / device_count) * device_count, **overrides})


def get_vit_finetune_config(model: str) -> Config:
    """Return the recipe for a pretrained ViT: a linear probe, then fine-tuning with layer-wise learning rate decay.

    Args:
        model: One of `list_models()`.

    Returns:
        The training config.
    """
    return make_model_config(
        model,
        epochs=20,
        batch_size=32,
        probe=True,
        data=DataConfig(crop_fraction=0.94),
        augment=AugmentConfig(flip=0),
        loss=LossConfig(label_smoothing=0.1),
        optimizer=OptimizerConfig(
            learning_rate=1e-4, weight_decay=0.05, decay="kernels", warmup=0.1, clip_norm=1, layer_decay=0.85
        ),
    )


def _select_recipe(dataset: Dataset, overrides: Mapping[str, Any], on_cpu: bool) -> Config:
    selection_overrides = {key: overrides[key] for key in _SELECTION_KEYS if key in overrides}
    requested = Config(model="").override({"task": dataset.task or DEFAULT_TASK_ID, **selection_overrides})
    if requested.task == "detect":
        if on_cpu:
            return msptf.get_paper_config("cascade_rcnn_resnet18")
        short_schedule = {"epochs": 12, "batch_size": 4, "augment.scales": (1,)}
        return msptf.get_paper_config("cascade_rcnn_resnet50").override(short_schedule)
    if dataset.layout == "demo":
        return indvit.get_demo_config()
    if requested.task == "reid":
        cpu_overrides = {"epochs": 10, "image_size": 128, "batch_size": 32} if on_cpu else {}
        return reid.get_paper_config("reid_baseline").override(cpu_overrides)
    if not requested.pretrained:
        return indvit.get_paper_config("indvit_small").override({"epochs": 10})

    image_size = requested.image_size if "image_size" in overrides else _select_image_size(dataset)
    if not on_cpu:
        return get_vit_finetune_config("vit_base_patch14_dinov2").override({"image_size": image_size})
    selects_best_epoch = requested.report == "best" or requested.patience is not None
    return get_vit_finetune_config("vit_small_patch14_dinov2").override(
        {
            "image_size": image_size,
            "batch_size": 16,
            "epochs": _select_cpu_epoch_count(dataset, image_size, selects_best_epoch),
            "runtime.figure_images": 96,
            "optimizer.frozen": 3,
        }
    )


def _select_cpu_epoch_count(dataset: Dataset, image_size: int, selects_best_epoch: bool) -> int:
    """Return how many epochs fit in `_CPU_PATCH_BUDGET`, up to 10. With 0, only the linear probe is fitted."""
    image_count = sum(record.split == "train" for record in dataset.records) or 0.6 * len(dataset.records)
    patches_per_image = max(image_size // _PATCH_SIZE, 1) ** 2
    epoch_count = min(math.floor(_CPU_PATCH_BUDGET / (image_count * patches_per_image)), 10)
    if epoch_count >= 3 and epoch_count * image_count >= _MIN_TRAINING_EXAMPLES:
        return epoch_count
    if image_count < 1000 and not selects_best_epoch:
        return 0
    return 3 if image_count < 5000 else 1


def _select_image_size(dataset: Dataset) -> int:
    """Return the median image's side, rounded to whole patches and clipped. Upscaling would add cost but no detail."""
    sides = []
    for record in dataset.records[:: math.ceil(len(dataset.records) / _IMAGE_SIZE_SAMPLE_COUNT)]:
        with contextlib.suppress(UnreadableImageError):  # Training reports unreadable images.
            sides.append(math.sqrt(math.prod(decode_image(record.name, record.image_source).size)))
    median_side = statistics.median(sides) if sides else _MAX_IMAGE_SIZE
    return min(max(round(median_side / _PATCH_SIZE) * _PATCH_SIZE, _MIN_IMAGE_SIZE), _MAX_IMAGE_SIZE)
