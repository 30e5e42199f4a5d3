"""Key maps, which give the PyTorch state dict key of each variable of a model.

A key map is a list of regular expression substitutions that are applied in order to the variable's dotted path. The
replacement None marks variables that the PyTorch model does not have.
"""

import functools
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

from vcjax.errors import VcjaxError, format_suggestion
from vcjax.models import Classifier
from vcjax.models.base import VariablePath
from vcjax.models.registry import find_key_map_id

_Replacement = Callable[[re.Match[str]], str]
_Substitutions = list[tuple[str, str | _Replacement | None]]

_MOBILENET_STAGE_STARTS = (1, 2, 4, 7, 11, 14, 17)


def _make_zero_based(template: str) -> _Replacement:
    """Return a replacement in which `{}` stands for the number in the first group minus one."""
    return lambda match: match.expand(template.format(int(match[1]) - 1))


def _map_convolutions(indices: Iterable[int]) -> _Substitutions:
    """Map `conv1`, `conv2` and so on to these indices of the PyTorch `Sequential` named `features`."""
    return [(rf"^conv{layer}\.", f"features.{index}.") for layer, index in enumerate(indices, 1)]


def _format_mobilenet_block(match: re.Match[str]) -> str:
    """Return the key prefix of a block in torchvision, which numbers the blocks of all stages consecutively."""
    stage, block_index = int(match[1]), int(match[2])
    return f"features.{_MOBILENET_STAGE_STARTS[stage - 1] + block_index}.conv."


_LEAF_NAMES: _Substitutions = [(r"\b(kernel|scale)$", "weight"), (r"\.(mean|var)$", r".running_\1")]
_ALEXNET: _Substitutions = [
    *_map_convolutions([0, 3, 6, 8, 10]),
    (r"^fc1", "classifier.1"),
    (r"^fc2", "classifier.4"),
    (r"^head", "classifier.6"),
]
_CONVIT: _Substitutions = [(r"^embed", "patch_embed.proj"), (r"^blocks_", "blocks.")]
_CROSSVIT: _Substitutions = [
    (r"^small", "0:"),
    (r"^large", "1:"),
    (r"^(\d):_embed\.proj", r"patch_embed.\1.proj"),
    (r"^(\d):_embed\.(\w+)", r"\2_\1"),
    (r"^(\d):_norm", r"norm.\1"),
    (r"^(\d):(\d+)_", r"\2:\1."),
    (r"^(\d+):(\d)\.(\d)", _make_zero_based(r"blocks.{}.blocks.\2.\3")),
    (r"^(\d+):(\d)\.fusion", _make_zero_based(r"blocks.{}.fusion.\2")),
    (r"fusion\.(\d)\.(there|back)_norm", r"\2.\1.0"),
    (r"fusion\.(\d)\.(there|back)", r"\2.\1.2"),
    (r"\.there\.", ".projs."),
    (r"\.back\.", ".revert_projs."),
    (r"(fusion\.\d)\.(w.|proj)", r"\1.attn.\2"),
    (r"^head\.", "head.0."),
    (r"^head2\.", "head.1."),
]
_CSWIN: _Substitutions = [  # The keys of the authors' implementation.
    (r"^embed1", "stage1_conv_embed.0"),
    (r"^embed_norm1", "stage1_conv_embed.2"),
    (r"^embed(\d)", _make_zero_based("merge{}.conv")),
    (r"^embed_norm(\d)", _make_zero_based("merge{}.norm")),
    (r"^(stage\d)_(\d)", r"\1.\2"),
    (r"attn\.position(\d)", r"attns.\1.get_v"),
    (r"attn\.", ""),
]
_DENSENET: _Substitutions = [
    (r"^stem\.(\w+)", r"features.\g<1>0"),
    (r"^(transition\d)", r"features.\1.conv"),
    (r"^stage4\.norm\.", "features.norm5."),
    (r"^stage(\d)\.norm\.", r"features.transition\1.norm."),
    (r"^stage(\d)\.([a-z]+)(\d+)", r"features.denseblock\1.denselayer\3:\2"),
    (r":norm", ".norm1"),
    (r":narrow\.conv", ".conv1"),
    (r":narrow\.norm", ".norm2"),
    (r":conv", ".conv2"),
    (r"^head", "classifier"),
]
_EFFICIENTNET: _Substitutions = [
    (r"\.attention\.", None),
    (r"^stem\.conv", "conv_stem"),
    (r"^stem\.norm", "bn1"),
    (r"^top\.conv", "conv_head"),
    (r"^top\.norm", "bn2"),
    (r"^head\.", "classifier."),
    # The first stage has no expansion, so timm numbers its layers differently.
    (r"^(stage1_\d+)\.norm", r"\1.bn1"),
    (r"^(stage1_\d+)\.project\.conv", r"\1.conv_pw"),
    (r"^(stage1_\d+)\.project\.norm", r"\1.bn2"),
    (r"expand\.conv", "conv_pw"),
    (r"expand\.norm", "bn1"),
    (r"project\.conv", "conv_pwl"),
    (r"project\.norm", "bn3"),
    (r"\.depthwise", ".conv_dw"),
    (r"\.norm", ".bn2"),
    (r"\.se\.", ".se.conv_"),
    (r"^stage(\d)_", _make_zero_based("blocks.{}.")),
]
_LEVIT: _Substitutions = [
    (r"\.conv\.", ".linear."),
    (r"\.norm\.", ".bn."),
    (r"^stem", "stem.conv"),
    (r"\.(q|proj)\.", r".\1.ln."),
    (r"\.fc", ".mlp.ln"),
    (r"^(stage\w+)\.(?!mlp)", r"\1.attn."),
    (r"^(shrink\d)\.(?!mlp)", r"\1.attn_downsample."),
    (r"^stage(\d)_", _make_zero_based("stages.{}.blocks.")),
    (r"^shrink(\d)", _make_zero_based("stages.{}.downsample")),
    (r"^(head2?)\.", r"\1.linear."),
    (r"^(head2?)_norm", r"\1.bn"),
    (r"^head2", "head_dist"),
]
_MAXVIT: _Substitutions = [
    (r"^stem1\.(\w+)", r"stem.\g<1>1"),
    (r"^stem2", "stem.conv2"),
    (r"_conv\.expand\.conv", "_conv.conv1_1x1"),
    (r"_conv\.expand\.norm", "_conv.norm1"),
    (r"_conv\.depthwise", "_conv.conv2_kxk"),
    (r"_conv\.norm\.", "_conv.norm2."),
    (r"se\.reduce", "se.fc1"),
    (r"se\.expand", "se.fc2"),
    (r"\.project", ".conv3_1x1"),
    (r"\.shortcut", ".shortcut.expand"),
    (r"_conv\.", ".conv."),
    (r"_(block|grid)\.", r".attn_\1."),
    (r"relative_", "attn.rel_pos.relative_"),
    (r"^stage(\d)_", _make_zero_based("stages.{}.blocks.")),
    (r"^head", "head.fc"),
]
_TORCHVISION_MOBILENET: _Substitutions = [
    (r"^stem", "features.0"),
    (r"^top", "features.18"),
    (r"^head", "classifier.1"),
    (r"^(stage1_0)\.depthwise", r"\1:0.0"),
    (r"^(stage1_0)\.norm", r"\1:0.1"),
    (r"^(stage1_0)\.project\.conv", r"\1:1"),
    (r"^(stage1_0)\.project\.norm", r"\1:2"),
    (r"\.project\.conv", ":2"),
    (r"\.project\.norm", ":3"),
    (r"\.depthwise", ":1.0"),
    (r"(_\d+)\.norm", r"\1:1.1"),
    (r"\.expand", ":0"),
    (r"\.conv", ".0"),
    (r"\.norm", ".1"),
    (r"^stage(\d)_(\d+):", _format_mobilenet_block),
]
_PVT: _Substitutions = [
    (r"^embed1", "patch_embed.proj"),
    (r"^embed_norm1", "patch_embed.norm"),
    (r"^embed(\d)", _make_zero_based("stages.{}.downsample.proj")),
    (r"^embed_norm(\d)", _make_zero_based("stages.{}.downsample.norm")),
    (r"^stage(\d)_", _make_zero_based("stages.{}.blocks.")),
    (r"^norm(\d)", _make_zero_based("stages.{}.norm")),
]
_RESNET: _Substitutions = [
    (r"^stem\.", "unit1."),
    (r"^stage(\d+)_", r"layer\1."),
    (r"unit(\d)\.conv", r"conv\1"),
    (r"unit(\d)\.norm", r"bn\1"),
    (r"shortcut\.conv", "downsample.0"),
    (r"shortcut\.norm", "downsample.1"),
    (r"^head\.", "fc."),
]
_SWIN: _Substitutions = [
    (r"^embed\.", "patch_embed.proj."),
    (r"^embed_norm", "patch_embed.norm"),
    (r"^head\.", "head.fc."),
    (r"^stage(\d)_", _make_zero_based("layers.{}.blocks.")),
    (r"^merge(\d)", _make_zero_based("layers.{}.downsample")),
]
_PATCH_EMBEDDINGS: _Substitutions = [
    (r"^embed(\d)", r"patch_embed\1.proj"),
    (r"^embed_norm(\d)", r"patch_embed\1.norm"),
]
# The keys of the authors' implementation.
_UNIFORMER: _Substitutions = [*_PATCH_EMBEDDINGS, (r"^stage(\d)_", r"blocks\1."), (r"_position", ".pos_embed")]
_VISFORMER: _Substitutions = [
    *_PATCH_EMBEDDINGS,
    (r"^stem\.conv", "stem.0"),
    (r"^stem\.norm", "stem.1"),
    (r"^(stage\d)_", r"\1."),
    (r"fc1", "conv1"),
    (r"fc2", "conv3"),
]
_VIT: _Substitutions = [
    (r"^embed\.proj", "patch_embed.proj"),
    (r"^embed\.", ""),
    (r"^blocks_", "blocks."),
    (r"gain(\d)", r"ls\1.gamma"),
]


def _make_vgg_variants(model: Any) -> list[_Substitutions]:
    """Return the variants for timm and torchvision. The index of a convolution depends on `model.depths`."""
    stage_indices = [stage for stage, depth in enumerate(model.depths) for _ in range(depth)]
    # In `features`, a ReLU follows each convolution, and a pooling layer follows each stage.
    convolutions = _map_convolutions(2 * index + stage for index, stage in enumerate(stage_indices))
    return [
        [*convolutions, (r"^fc", "pre_logits.fc"), (r"^head", "head.fc")],
        [*convolutions, (r"^fc1", "classifier.0"), (r"^fc2", "classifier.3"), (r"^head", "classifier.6")],
    ]


# By `ModelSpec.key_map`: one variant per PyTorch implementation, the default first, or a function that returns them.
_KEY_MAPS: dict[str, list[_Substitutions] | Callable[[Any], list[_Substitutions]]] = {
    "alexnet": [_ALEXNET],
    "convit": [_CONVIT],
    "crossvit": [_CROSSVIT],
    "cswin": [_CSWIN],
    # The files that torchvision downloads have keys such as `norm.1` instead of `norm1`.
    "densenet": [_DENSENET, [*_DENSENET, (r"(layer\d+\.[a-z]+)", r"\1.")]],
    "efficientnet": [_EFFICIENTNET],
    "identity": [[]],
    "indvit": [[(r"^(cnn|sparse|fusion)\.", None), *_VIT]],
    "levit": [_LEVIT],
    "maxvit": [_MAXVIT],
    "mobilenet_v2": [_EFFICIENTNET, _TORCHVISION_MOBILENET],
    "pvt": [_PVT],
    "reidnet": [[(r"^(attention\d+|pyramid|fusion|neck)\.", None), *_RESNET]],
    "resnet": [_RESNET],
    "swin": [_SWIN],
    "uniformer": [_UNIFORMER],
    "vgg": _make_vgg_variants,
    "visformer": [_VISFORMER],
    "vit": [_VIT],
}


def _get_variants(model: Classifier, key_map: str | None) -> list[_Substitutions]:
    model_class: type = type(model)
    key_map = key_map or find_key_map_id(model_class)
    if key_map not in _KEY_MAPS:
        raise VcjaxError(f"key_map={key_map!r} is unknown. {format_suggestion(key_map, _KEY_MAPS)}")
    variants = _KEY_MAPS[key_map]
    return variants(model) if callable(variants) else variants


def _apply_substitutions(substitutions: _Substitutions, path: VariablePath) -> str | None:
    key = ".".join(path[1:])
    for pattern, replacement in substitutions + _LEAF_NAMES:
        if replacement is not None:
            key = re.sub(pattern, replacement, key)
        elif re.search(pattern, key):
            return None
    return key


def get_torch_key(model: Classifier, path: VariablePath) -> str | None:
    """Return the state dict key of a variable in the model's default PyTorch implementation.

    Args:
        model: A classifier whose class has a registered key map.
        path: Path of one of its variables.

    Returns:
        The key, or None if the PyTorch model has no such tensor.
    """
    return _apply_substitutions(_get_variants(model, None)[0], path)


def select_key_map(
    model: Classifier, paths: Collection[VariablePath], keys: Collection[str], key_map: str | None = None
) -> Callable[[VariablePath], str | None]:
    """Select the variant of a key map that matches a state dict best, such as timm's or torchvision's.

    Args:
        model: A classifier.
        paths: Paths of its variables.
        keys: The keys of the state dict.
        key_map: A `ModelSpec.key_map`. Defaults to the one that is registered for the class of `model`.

    Returns:
        A function from a path to its key, or to None if the PyTorch model has no such tensor. It is the variant that
        maps the most `paths` to one of `keys`.

    Raises:
        VcjaxError: If `key_map` is unknown, or if it is None and the class of `model` has no registered key map.
    """
    variants = [functools.partial(_apply_substitutions, variant) for variant in _get_variants(model, key_map)]
    return max(variants, key=lambda get_key: sum(get_key(path) in keys for path in paths))
