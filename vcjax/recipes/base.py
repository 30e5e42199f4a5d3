"""Functions that the recipes of all papers use."""

from typing import Any

from vcjax import models
from vcjax.config.schema import Config

_ONE_BLOCK_PER_STAGE: dict[str, Any] = {"depths": (1, 1, 1, 1)}
_SMALL_BACKBONE_FIELDS: dict[type, dict[str, Any]] = {
    models.CSWin: _ONE_BLOCK_PER_STAGE | {"width": 16, "stripes": (1, 2, 4), "drop_path": 0},
    models.DenseNet: {"depths": (2, 2, 2, 2), "growth": 16},
    models.LeViT: {"depths": (1, 1, 1), "widths": (64, 96, 128), "heads": (2, 3, 4), "key_width": 16, "drop_path": 0},
    models.MaxViT: _ONE_BLOCK_PER_STAGE | {"width": 16, "head_width": 16, "drop_path": 0},
    models.PVT: _ONE_BLOCK_PER_STAGE | {"widths": (16, 32, 64, 128), "head_width": 16, "drop_path": 0},
    models.ResNet: _ONE_BLOCK_PER_STAGE | {"width": 16},
    models.Swin: _ONE_BLOCK_PER_STAGE | {"width": 24, "heads": 1, "window": 4, "drop_path": 0},
    models.UniFormer: _ONE_BLOCK_PER_STAGE | {"widths": (16, 32, 64, 128), "head_width": 32, "drop_path": 0},
    models.Visformer: {"depths": (1, 1, 1), "width": 48, "heads": 3, "drop_path": 0},
    models.ViT: {"depth": 3, "width": 96, "heads": 3, "drop_path": 0},
}


def make_model_config(model: str, **settings: Any) -> Config:
    """Create a config that starts from pretrained weights if the model has any.

    Args:
        model: One of `list_models()`.
        **settings: Other fields of `Config`.

    Returns:
        The config.
    """
    return Config(model=model, pretrained=bool(models.get_model_spec(model).checkpoints), **settings)


def get_small_backbone_args(model: str) -> dict[str, Any]:
    """Return the `model_args` that shrink the backbones of a model for a demo run.

    Args:
        model: One of `list_models()`.

    Returns:
        Values by dotted key, such as `backbone.width`. The dict is empty for a model without backbones.
    """
    module = models.create_model(model)
    return {
        f"{backbone_name}.{field}": value
        for backbone_name in module.backbones
        for field, value in _SMALL_BACKBONE_FIELDS[type(getattr(module, backbone_name))].items()
    }
