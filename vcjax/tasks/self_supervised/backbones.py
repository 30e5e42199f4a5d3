"""The backbone of a detector that each self-supervised method trains."""

from collections.abc import Mapping, Sequence

from vcjax.errors import VcjaxError
from vcjax.models import Detector, Swin, ViT, create_model

_METHOD_NAMES = {"mae": "MAE", "moby": "MoBY"}


def get_encoder_name(detector: Detector, method: str) -> str:
    """Return the attribute of `detector` that `method` trains: its ViT for `mae`, and its other backbone for `moby`."""
    names = [name for name in detector.backbones if isinstance(getattr(detector, name), ViT) == (method == "mae")]
    if not names:
        raise VcjaxError(
            f"This detector has no backbone for prefinetune.{method}: MAE trains a ViT, and MoBY any other backbone."
        )
    return names[0]


def describe_backbone_weights(
    model_name: str, sources: Mapping[str, str], methods: Sequence[str], *, is_stage: bool
) -> str | None:
    """Describe the initial weights of a detector's backbones.

    Args:
        model_name: The detector's registered name.
        sources: The hub name or file of each pretrained backbone.
        methods: The ids of the self-supervised tasks that train its backbones.
        is_stage: Whether the run is that of `methods` itself, and not the detector's run that follows.

    Returns:
        The text for `RunInfo.initial_weights`, or None if all backbones start from random weights.
    """
    detector = create_model(model_name)
    method_names = {get_encoder_name(detector, method): _METHOD_NAMES[method] for method in methods}
    descriptions = []
    for name in method_names if is_stage else detector.backbones:
        description, backbone = sources.get(name, "scratch"), getattr(detector, name)
        follows_paper = isinstance(backbone, ViT | Swin) and (name in method_names or len(detector.backbones) > 1)
        if follows_paper and description.endswith("in1k"):  # a timm tag ends with the last supervised dataset
            paper_method = "MAE" if isinstance(backbone, ViT) else "MoBY"
            description += f" (supervised, a substitute for {paper_method}'s ImageNet weights)"
        if name in method_names and not is_stage:
            description += f", then {method_names[name]}"
        descriptions.append(description)
    return None if set(descriptions) == {"scratch"} else " and ".join(descriptions)
