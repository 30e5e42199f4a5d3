"""SimAM-EfficientNet-B4: the paper's recipe and tables."""

import jax
import jax.numpy as jnp

from experiments.tables import ComputedTable, DatasetSpec, Row, SubsetSpec, TrainedTable, Variant
from experiments.tables.computed import summarize_layers
from vcjax.config.schema import Config
from vcjax.layers import create_attention
from vcjax.models import EfficientNet, create_model
from vcjax.models.cost import cost
from vcjax.recipes import simam

MODEL = "simam_efficientnet_b4"


def get_config(layout: str, model: str | None) -> Config:
    """Return the paper's training config, which keeps the official split of Stanford Cars.

    Args:
        layout: The dataset layout, which selects the data protocol.
        model: The model name, or None for the paper's model.

    Returns:
        The config. For the demo layout, the model is smaller and is trained from scratch.
    """
    config = simam.get_paper_config(model or MODEL)
    if layout != "demo":
        return config
    overrides = {"pretrained": False, "image_size": 64, "epochs": 15, "optimizer.learning_rate": 4e-3}
    if isinstance(create_model(config.model), EfficientNet):
        overrides |= {"model_args.width": 0.5, "model_args.depth": 0.25}
    return config.override(overrides)


_PUBLISHED_FORMULAS = {"CBAM": "2C²/r + 2K²", "SE": "2C²/r", "GC": "2C²/r + C", "SRM": "6C", "ECA": "K", "SimAM": "0"}
# The two feature maps to which the paper applies SimAM.
_FEATURE_MAP_SHAPES = ((28, 28, 192), (14, 14, 336))


def _count_attention_parameters() -> list[Row]:
    """Return the parameter count of each attention block at each feature map shape, with the paper's formula."""
    rows = []
    for name in (*_PUBLISHED_FORMULAS, "CA", "ICBAM", "RGA"):
        row: Row = {"block": name, "published": _PUBLISHED_FORMULAS.get(name, "-")}
        for shape in _FEATURE_MAP_SHAPES:
            variables = jax.eval_shape(create_attention(name).init, jax.random.key(0), jnp.zeros((1, *shape)))
            row["x".join(map(str, shape))] = sum(leaf.size for leaf in jax.tree.leaves(variables.get("params")))
        rows.append(row)
    return rows


# Table III: top-1 accuracy in percent, millions of parameters, and "GFLOPs", which are multiply-accumulates.
_PUBLISHED_RESULTS = {
    "resnet34": (87.04, 21.39, 3.68),
    "densenet201": (73.71, 18.47, 4.34),
    "mobilenetv2_140": (88.57, 4.67, 0.59),
    "efficientnet_b4": (89.39, 17.9, 1.55),
    "swin_tiny_patch4_window7_224": (87.10, 27.67, 4.38),
    "deit_small_patch16_224": (84.44, 21.74, 3.22),
    "crossvit_small_240": (77.75, 26.39, 4.07),
    "convit_small": (86.84, 27.43, 5.37),
    "pvt_v2_b2_li": (87.51, 22.14, 3.81),
    "maxvit_tiny_rw_224": (86.32, 28.64, 4.93),
    MODEL: (90.69, 17.9, 1.55),
}
_TOP1_BY_LAMBDA = {"7e-1": 89.90, "7e-2": 89.85, "7e-3": 90.04, "7e-4": 90.69, "7e-5": 90.01}
_STANFORD_CARS = DatasetSpec("Stanford Cars", "stanford_cars", 8144)
_CLASS_COUNT = 196


def _compute_model_costs() -> list[Row]:
    rows = []
    for model, (_, published_millions, published_gflops) in _PUBLISHED_RESULTS.items():
        image_size = simam.get_paper_config(model).image_size
        model_cost = cost(create_model(model, num_classes=_CLASS_COUNT, image_size=image_size))
        rows.append(
            {
                "model": model,
                "paper, millions": published_millions,
                "vcjax, parameters": model_cost.parameters,
                "paper, GFLOPs": published_gflops,
                "vcjax, GMACs": round(model_cost.macs / 1e9, 2),
            }
        )
    return rows


TABLES = {
    1: ComputedTable("Table I, parameters of attention blocks", _count_attention_parameters),
    2: ComputedTable(
        "Table II, network stages", lambda: summarize_layers(create_model(MODEL, num_classes=_CLASS_COUNT))
    ),
    3: TrainedTable(
        "Table III, models on Stanford Cars",
        [Variant(model, model, {}, {_STANFORD_CARS.name: top1}) for model, (top1, *_) in _PUBLISHED_RESULTS.items()],
        datasets=[_STANFORD_CARS],
        claimed_improvements=[(MODEL, "efficientnet_b4")],
    ),
    "3-sizes": ComputedTable("Table III, parameters and FLOPs", _compute_model_costs),
    4: TrainedTable(
        "Table IV, ablation of lambda",
        [
            Variant(f"lambda {value}", MODEL, {"model_args.simam_lambda": float(value)}, {_STANFORD_CARS.name: top1})
            for value, top1 in _TOP1_BY_LAMBDA.items()
        ],
        datasets=[_STANFORD_CARS],
        claimed_improvements=[("lambda 7e-4", f"lambda {value}") for value in _TOP1_BY_LAMBDA if value != "7e-4"],
    ),
}

SUBSETS = [
    SubsetSpec(
        title="Stanford Cars, 16 classes",
        layout="stanford_cars",
        train_image_count=682,
        name="stanford-cars-16",
        description="16 classes of Stanford Cars with the official split, cropped to the bounding box.",
        tables=(3, 4),
        overrides={"epochs": 6},
        variant_labels=("efficientnet_b4", MODEL, *(f"lambda {value}" for value in _TOP1_BY_LAMBDA)),
        multi_seed_labels=("efficientnet_b4", MODEL),
        torch_variant_label=MODEL,
    )
]
