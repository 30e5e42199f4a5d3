"""Creation of models with pretrained weights."""

from typing import Any

from vcjax.errors import VcjaxError
from vcjax.files import PathLike
from vcjax.models import create_model, get_model_spec
from vcjax.models.variables import Variables
from vcjax.preprocessing import Size
from vcjax.weights.backbones import load_backbones
from vcjax.weights.catalog import is_hub_tag
from vcjax.weights.checkpoint import read_checkpoint
from vcjax.weights.convert import from_state_dict, get_checkpoint_class_count


def load_pretrained(
    name: str,
    *,
    file: PathLike | None = None,
    num_classes: int | None = None,
    new_head: bool = False,
    image_size: int | Size | None = None,
    seed: int = 0,
    **fields: Any,
) -> tuple[Any, Variables]:
    """Create a model and load its weights from the Hugging Face hub or from a safetensors file.

    A detector, or a paper's model that extends a backbone, loads the checkpoint of its backbone. Its other variables
    are randomly initialized.

    Args:
        name: A model name, optionally with a hub tag: `resnet50` or `resnet50.tv_in1k`.
        file: A PyTorch state dict saved as safetensors, to load instead of the hub's weights. The preprocessing comes
            from timm's `config.json` in the same directory, if that describes this architecture, or else from `name`.
        num_classes: Number of classes. If it differs from the checkpoint's, the head is randomly initialized. With 0,
            the model has no head.
        new_head: Whether to randomly initialize the head even if the number of classes matches.
        image_size: The input size, to override the checkpoint's. Position embeddings are resampled to it.
        seed: Random seed for the variables that are not loaded.
        **fields: Fields of the model's class, as for `create_model`.

    Returns:
        The model and its variables. `model.preprocessing` describes the input that the weights expect.

    Raises:
        VcjaxError: If the checkpoint cannot be downloaded or read, or does not match the model.
    """
    model_name, _, tag = name.partition(".")
    if not is_hub_tag(tag):
        raise VcjaxError(f"name={name!r} is a file name. Pass a model name, and the safetensors file as file=.")
    spec = get_model_spec(model_name)
    model = create_model(model_name, image_size=image_size, **fields)
    checkpoint = read_checkpoint(model_name, tag, file)

    if model.backbones:
        checkpoints = {"backbone": checkpoint} | {
            backbone_name: read_checkpoint(model_name, backbone_name=backbone_name)
            for backbone_name in spec.checkpoints
            if backbone_name != "backbone"
        }
        if num_classes is not None:
            model = model.clone(num_classes=num_classes)
        return load_backbones(model, checkpoints, seed)

    if checkpoint.preprocessing:
        fields.setdefault("preprocessing", checkpoint.preprocessing)
    stored_class_count = get_checkpoint_class_count(model, checkpoint.state_dict, spec.key_map)
    default = spec.checkpoints.get("backbone")
    if stored_class_count is None and default and not default.has_head:
        new_head = True
    default_class_count = stored_class_count or model.num_classes
    class_count = default_class_count if num_classes is None else num_classes
    model = create_model(model_name, num_classes=class_count, image_size=image_size, **fields)
    keep_head = not new_head and model.num_classes == default_class_count
    try:
        return model, from_state_dict(
            model, checkpoint.state_dict, keep_head=keep_head, seed=seed, key_map=spec.key_map
        )
    except VcjaxError as error:
        raise VcjaxError(f"Cannot load {checkpoint.name} as {model_name}. {error}") from None
