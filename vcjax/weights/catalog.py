"""Names of checkpoints on the Hugging Face hub. This module does not import the hub client, which is slow to load."""

import re

from vcjax.errors import VcjaxError
from vcjax.models import HubCheckpoint, get_model_spec

HUB_FALLBACK_HINT = (
    "Pass a file (--config.weights=FILE.safetensors), or train from scratch (--config.pretrained=false)."
)

_WEIGHTS_FILE_SUFFIXES = {
    *("bin", "ckpt", "gz", "h5", "hdf5", "keras", "msgpack", "npy", "npz", "onnx", "pb", "pdparams", "pickle", "pkl"),
    *("pt", "pth", "safetensors", "tar", "tflite", "weights", "zip"),
}


def is_hub_tag(text: str) -> bool:
    """Return whether `text`, the part of a name after its first dot, can be a hub tag and is not a file suffix."""
    return bool(re.fullmatch(r"\w*", text)) and text.lower() not in _WEIGHTS_FILE_SUFFIXES


def get_default_checkpoint(model_name: str, backbone_name: str = "backbone") -> HubCheckpoint:
    """Return the hub checkpoint that a model starts from by default.

    Args:
        model_name: One of `list_models()`.
        backbone_name: A key of the model's `ModelSpec.checkpoints`.

    Returns:
        The checkpoint of that backbone.

    Raises:
        VcjaxError: If the model is unknown or has no such checkpoint.
    """
    checkpoints = get_model_spec(model_name).checkpoints
    if backbone_name not in checkpoints:
        raise VcjaxError(f"The hub has no pretrained weights for {model_name}. {HUB_FALLBACK_HINT}")
    return checkpoints[backbone_name]
