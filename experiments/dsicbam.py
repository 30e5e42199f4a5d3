"""DSICBAMNet (doi:10.1371/journal.pone.0335967): the paper's denoising, data protocols and tables."""

from experiments.tables import ClassCountTable, ComputedTable, DatasetSpec, TrainedTable, Variant
from experiments.tables.computed import summarize_layers
from experiments.tables.subsets import make_tiny_vehicles_subset
from vcjax.config.schema import Config
from vcjax.models import create_model
from vcjax.recipes import dsicbam

MODEL = "dsicbamnet"

_RANDOM_80_20_SPLIT = {"data.split": "random", "data.fractions": (0.8, 0, 0.2)}
_OVERRIDES_BY_LAYOUT: dict[str, dict[str, object]] = {
    "mio_tcd": {**_RANDOM_80_20_SPLIT, "data.per_class": 130},
    "stanford_cars": {**_RANDOM_80_20_SPLIT, "data.per_class": 1060, "data.labels": "body_types"},
    "demo": {"image_size": 64, "epochs": 12},
}


def get_config(layout: str, model: str | None) -> Config:
    """Return the paper's training config: every model is trained from scratch on denoised images.

    Args:
        layout: The dataset layout, which selects the data protocol.
        model: The model name, or None for the paper's model.

    Returns:
        The config. A dataset that the paper does not use keeps its predefined splits.
    """
    overrides = {"pretrained": False, "data.denoise": True, **_OVERRIDES_BY_LAYOUT.get(layout, {})}
    return dsicbam.get_paper_config(model or MODEL).override(overrides)


_MIO_TCD = DatasetSpec("MIO-TCD", "mio_tcd", 1144)
_STANFORD_CARS = DatasetSpec("Stanford Cars", "stanford_cars", 4240)
_METRICS = ("top1", "mean_recall", "top5", "macro_precision", "macro_f1")


def _make_variant(
    label: str, model: str, mio_tcd_scores: tuple[float, ...], stanford_cars_scores: tuple[float | None, ...] = ()
) -> Variant:
    """Create a variant with the scores from the paper's text, in the order of `_METRICS`. None marks a missing one."""
    published_scores = {}
    for dataset, scores in ((_MIO_TCD, mio_tcd_scores), (_STANFORD_CARS, stanford_cars_scores)):
        pairs = zip(_METRICS, scores, strict=False)
        published_scores[dataset.name] = {metric: score for metric, score in pairs if score is not None}
    return Variant(label, model, {}, published_scores)


_MODEL_VARIANTS = [
    _make_variant("CNN", "cnn", (80.45, 82.12), (84.81,)),
    _make_variant("AlexNet", "alexnet", (88.32, 89.73), (90.12,)),
    _make_variant("VGG-11", "vgg11", (90.56,)),
    _make_variant("MobileNetV2", "mobilenet_v2", (96.21, 96.85), (93.91, 94.12)),
    _make_variant("DSCNet", "dscnet", (95.07, 95.63)),
    _make_variant("DSICBAMNet", MODEL, (97.23, 97.36, 98.20), (96.53, 96.51, None, 96.14, 96.24)),
]
_CLAIMED_IMPROVEMENTS = [("DSICBAMNet", variant.label) for variant in _MODEL_VARIANTS[:-1]]
_NO_ATTENTION = {"model_args.attention": None}
_NO_SEPARABLE = {"model_args.separable": False}

TABLES = {
    1: ComputedTable("Table 1, network layers", lambda: summarize_layers(create_model(MODEL, num_classes=11))),
    2: ClassCountTable(
        "Table 2, class counts of MIO-TCD",
        _MIO_TCD,
        "The paper reports 11 classes, with 1,144 training and 286 test images.",
    ),
    3: TrainedTable(
        "Table 3, models on MIO-TCD",
        _MODEL_VARIANTS,
        _METRICS,
        datasets=[_MIO_TCD],
        claimed_improvements=_CLAIMED_IMPROVEMENTS,
    ),
    4: ClassCountTable(
        "Table 4, body type counts of Stanford Cars",
        _STANFORD_CARS,
        "The paper reports 5 classes, with 4,240 training and 1,060 test images.",
    ),
    5: TrainedTable(
        "Table 5, models on Stanford Cars",
        _MODEL_VARIANTS,
        _METRICS,
        datasets=[_STANFORD_CARS],
        claimed_improvements=_CLAIMED_IMPROVEMENTS,
    ),
    6: TrainedTable(
        "Table 6, ablations",
        [
            Variant("DSICBAMNet", MODEL, {}, {"mio_tcd": 97.36, "stanford_cars": 96.51}),
            Variant("No attention", MODEL, _NO_ATTENTION, {"mio_tcd": 96.21, "stanford_cars": 94.85}),
            Variant("Standard convolutions", MODEL, _NO_SEPARABLE, {"mio_tcd": 95.48, "stanford_cars": 93.78}),
            Variant("Neither", MODEL, _NO_ATTENTION | _NO_SEPARABLE, {"mio_tcd": 92.15, "stanford_cars": 85.14}),
            Variant("Plain CBAM", MODEL, {"model_args.attention": "cbam"}),
        ],
        ("mean_recall", "top1"),
        datasets=[_MIO_TCD, _STANFORD_CARS],
        claimed_improvements=[("DSICBAMNet", label) for label in ("No attention", "Standard convolutions", "Neither")],
    ),
}

SUBSETS = [
    make_tiny_vehicles_subset(
        tables=(3, 6),
        overrides={"image_size": 64, "epochs": 30},
        multi_seed_labels=("DSICBAMNet", "No attention", "MobileNetV2"),
        torch_variant_label="DSICBAMNet",
    )
]
