"""Construction of the PyTorch counterpart of a vcjax model."""

from typing import Any

import timm
import torchvision

from experiments.torch_reference import cswin, dsicbam, faster_rcnn, indvit, msptf, reid, simam, uniformer
from vcjax.errors import VcjaxError


def create_torch_model(name: str, model: Any) -> Any:
    """Create timm's or torchvision's implementation of a model or, if neither has one, this package's reference.

    Args:
        name: The name of the model in `vcjax.list_models()`.
        model: The vcjax model whose sizes and dropout rates to use.

    Returns:
        A `torch.nn.Module` with random weights.

    Raises:
        VcjaxError: If `name` is a detector or a re-identification model that has no PyTorch counterpart.
    """
    if name.startswith("cascade_rcnn_resnet"):
        return faster_rcnn.create_faster_rcnn(model)
    if name.startswith("msptf"):
        return msptf.create_msptf(model)
    if name.startswith("cascade_rcnn_"):
        raise VcjaxError(f"model={name!r} has no PyTorch reference: torchvision's detector requires a ResNet backbone.")
    if name.startswith("cswin"):
        return cswin.CSWin(model)
    if name.startswith("uniformer"):
        return uniformer.UniFormer(model)
    if name.startswith("indvit"):
        return indvit.create_reference_model(model, fused_attention=True)
    if name in ("dsicbamnet", "dscnet"):
        return dsicbam.create_dsicbamnet(model)
    if name == "cnn":
        return dsicbam.create_cnn(model)
    if name in ("reid_baseline", "reid_multiscale"):
        return reid.ReIDNet(model)
    if name.startswith("reid_"):
        backbone_name = name.removeprefix("reid_")
        raise VcjaxError(f"model={name!r} has no PyTorch reference. Benchmark its backbone {backbone_name!r} instead.")
    if name.startswith(("alexnet", "vgg", "mobilenet_v2")):
        return torchvision.models.get_model(name, num_classes=model.num_classes)
    return _create_timm_model(name, model)


def _create_timm_model(name: str, model: Any) -> Any:
    options = {"num_classes": model.num_classes, "drop_rate": model.dropout}
    if hasattr(model, "drop_path"):
        options["drop_path_rate"] = model.drop_path
    if name.startswith("simam_"):
        return simam.add_simam(timm.create_model(name.removeprefix("simam_"), **options))
    if timm.get_pretrained_cfg(name).fixed_input_size:
        options["img_size"] = model.preprocessing.size[0]
    return timm.create_model(name, **options)
