"""Reading of checkpoints from the Hugging Face hub or from safetensors files."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import safetensors
from huggingface_hub.errors import LocalEntryNotFoundError

from vcjax.errors import VcjaxError, format_truncated_list
from vcjax.files import PathLike, expand_home, read_json
from vcjax.models import HubCheckpoint, get_model_spec
from vcjax.preprocessing import Preprocessing
from vcjax.weights.catalog import HUB_FALLBACK_HINT, get_default_checkpoint

_WRAPPER_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+")  # Added by DataParallel and torch.compile.
_UNSUPPORTED_DTYPE_PREFIXES = ("F4", "F6", "F8")
_HEADER_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # The limit of the safetensors format.


class Checkpoint(NamedTuple):
    """The contents of a checkpoint.

    Attributes:
        name: Its hub name or file path, for messages.
        state_dict: NumPy arrays by PyTorch key.
        preprocessing: The preprocessing that it was trained with, or None if the model's default applies.
    """

    name: str
    state_dict: dict[str, Any]
    preprocessing: Preprocessing | None


def read_checkpoint(
    model_name: str, tag: str = "", file: PathLike | None = None, backbone_name: str = "backbone"
) -> Checkpoint:
    """Read a checkpoint for a model from a file or from the hub.

    The preprocessing comes from a `config.json` next to `file`, if that describes the same architecture, and otherwise
    from the `config.json` of `tag` on the hub.

    Args:
        model_name: One of `list_models()`.
        tag: Selects a hub checkpoint with the same owner and architecture as the default one, such as `tv_in1k`. If
            empty, the default checkpoint is used.
        file: A safetensors file to read instead of downloading the weights.
        backbone_name: The key of `ModelSpec.checkpoints` whose default checkpoint applies.

    Returns:
        The checkpoint.

    Raises:
        VcjaxError: If the checkpoint cannot be downloaded or read.
    """
    default = get_model_spec(model_name).checkpoints.get(backbone_name)

    def get_hub_checkpoint() -> HubCheckpoint:
        checkpoint = get_default_checkpoint(model_name, backbone_name)
        return dataclasses.replace(checkpoint, name=f"{checkpoint.architecture}.{tag}") if tag else checkpoint

    if file is None:
        name, path = get_hub_checkpoint().name, _download_file(get_hub_checkpoint(), "model.safetensors")
    else:
        name, path = str(file), expand_home(file)
    state_dict = _read_safetensors(path)

    config = None if file is None else _read_adjacent_config(path, default.architecture if default else model_name)
    if not config and tag and get_hub_checkpoint() != default:
        config = read_json(_download_file(get_hub_checkpoint(), "config.json"))
    return Checkpoint(name, state_dict, _parse_preprocessing(config, path) if config else None)


def _download_file(checkpoint: HubCheckpoint, filename: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(checkpoint.repo_id, filename))
    except Exception as error:  # The hub client propagates the exceptions of its HTTP library.
        raise VcjaxError(
            f"Cannot fetch {filename} of {checkpoint.repo_id} from the Hugging Face hub: {_format_hub_error(error)}. "
            f"{HUB_FALLBACK_HINT}"
        ) from error


def _format_hub_error(error: BaseException) -> str:
    """Return the reason for a failed download on one line."""
    # The client wraps connection, TLS, offline-mode and most HTTP errors in this one, with a generic message.
    if isinstance(error, LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())}".rstrip(".: ")


def _read_safetensors(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise VcjaxError(f"There is no weights file at {path}.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            keys = file.keys()
            unsupported_keys = [
                key for key in keys if file.get_slice(key).get_dtype().startswith(_UNSUPPORTED_DTYPE_PREFIXES)
            ]
            if unsupported_keys:
                raise VcjaxError(
                    f"{path} has floating-point tensors of 8 bits or fewer: {format_truncated_list(unsupported_keys)}. "
                    "Save them as float32."
                )
            return {_WRAPPER_PREFIXES.sub("", key): file.get_tensor(key) for key in keys}
    except safetensors.SafetensorError as error:
        if truncated_keys := _find_truncated_tensors(path):
            raise VcjaxError(
                f"{path} is truncated. These tensors are incomplete: {format_truncated_list(truncated_keys)}."
            ) from error
        raise VcjaxError(
            f"{path} is not a valid safetensors file ({error}). Pickle files such as .pth are never loaded; "
            "the Models page of the documentation shows how to convert one."
        ) from error


def _find_truncated_tensors(path: Path) -> list[str]:
    """Return the keys of the tensors that extend past the end of the file. The safetensors error omits them."""
    with path.open("rb") as file:
        header_length = int.from_bytes(file.read(_HEADER_LENGTH_BYTES), "little")
        header = file.read(min(header_length, _MAX_HEADER_BYTES))
    data_size = path.stat().st_size - _HEADER_LENGTH_BYTES - len(header)
    try:
        entries = json.loads(header)
        end_offsets = {key: entry["data_offsets"][1] for key, entry in entries.items() if key != "__metadata__"}
        return sorted((key for key, end in end_offsets.items() if end > data_size), key=end_offsets.__getitem__)
    except (ValueError, TypeError, LookupError, AttributeError):
        return []


def _read_adjacent_config(weights_path: Path, architecture: str) -> dict[str, Any] | None:
    """Return timm's `config.json` in the directory of `weights_path`, if it exists and describes `architecture`."""
    path = weights_path.with_name("config.json")
    config = read_json(path) if path.is_file() else None
    return config if isinstance(config, dict) and config.get("architecture") == architecture else None


def _parse_preprocessing(config: dict[str, Any], weights_path: Path) -> Preprocessing:
    try:
        pretrained_cfg = config["pretrained_cfg"]
        return Preprocessing(
            size=tuple(pretrained_cfg["input_size"][1:]),
            crop_fraction=pretrained_cfg["crop_pct"],
            keep_aspect=pretrained_cfg.get("crop_mode") != "squash",
            pad_border=pretrained_cfg.get("crop_mode") == "border",
            interpolation=pretrained_cfg["interpolation"],
            mean=tuple(pretrained_cfg["mean"]),
            std=tuple(pretrained_cfg["std"]),
        )
    except KeyError as error:
        raise VcjaxError(f"The config.json of {weights_path} has no key {error}.") from None
