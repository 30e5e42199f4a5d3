"""Small configurations of the model families that timm implements."""

from typing import NamedTuple

import timm

from tests.parity.helpers import create_perturbed_torch_model


class SmallModel(NamedTuple):
    """One architecture, as arguments of `vcjax.create_model` and of `timm.create_model`."""

    vcjax_args: dict
    timm_args: dict


PVT_ARGS = {"widths": (16, 32, 48, 64), "depths": (1, 0, 1, 1), "head_width": 16}
_PVT = SmallModel(
    PVT_ARGS | {"image_size": (64, 77)},
    {"embed_dims": PVT_ARGS["widths"], "depths": PVT_ARGS["depths"], "num_heads": (1, 2, 3, 4)},
)
SMALL_MODELS = {
    "convit_tiny": SmallModel(
        {"heads": 5, "head_width": 8, "depth": 3, "local_depth": 2, "image_size": 80},
        {"num_heads": 5, "embed_dim": 8, "depth": 3, "local_up_to_layer": 2, "img_size": 80},
    ),
    "crossvit_tiny_240": SmallModel(
        {"width": 24, "depth": 1, "stages": 2, "image_size": 120},
        {"embed_dim": (24, 48), "depth": [[1, 1, 0]] * 2, "img_size": 120},
    ),
    "deit_tiny_patch16_224": SmallModel({"depth": 2, "image_size": 64}, {"depth": 2, "img_size": 64}),
    "densenet121": SmallModel(
        {"depths": (2, 1, 1, 1), "growth": 16, "image_size": (64, 77)},
        {"block_config": (2, 1, 1, 1), "growth_rate": 16},
    ),
    "levit_128s": SmallModel({"depths": (1, 0, 1), "image_size": 112}, {"depth": (1, 0, 1), "img_size": 112}),
    "maxvit_tiny_rw_224": SmallModel(
        {"depths": (1, 1), "image_size": (64, 96)},
        {"depths": (1, 1), "embed_dim": (64, 128), "img_size": (64, 96)},
    ),
    "pvt_v2_b1": _PVT,
    "pvt_v2_b2_li": _PVT,
    "visformer_tiny": SmallModel({"depths": (1, 1, 1), "image_size": 64}, {"depth": (1, 1, 1), "img_size": 64}),
}

# The timm counterpart of `Swin(width=8, depths=(2, 2), heads=2, drop_path=0)`.
SWIN_NAME = "swin_tiny_patch4_window7_224"
TIMM_SWIN_ARGS = {"embed_dim": 8, "depths": (2, 2), "num_heads": (2, 4), "drop_path_rate": 0}


def create_small_timm_model(name, **kwargs):
    """Return timm's model in the configuration `SMALL_MODELS[name]`, with perturbed weights."""
    return create_perturbed_torch_model(timm.create_model, name, **SMALL_MODELS[name].timm_args, **kwargs)
