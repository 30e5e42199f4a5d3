"""IND-ViT (doi:10.3390/wevj15080344): the paper's recipe, data protocol and tables."""

from collections.abc import Mapping

from experiments.tables import ComputedTable, DatasetSpec, Row, SubsetSpec, TrainedTable, Variant
from experiments.tables.subsets import make_tiny_vehicles_subset
from vcjax.config.schema import Config
from vcjax.recipes import indvit

# The paper re-splits every dataset 6:2:2, and downsamples the three general ones to 32 x 32 (Sections 4.1 and 4.2).
_OVERRIDES_BY_LAYOUT: dict[str, dict[str, object]] = {
    "bit_vehicle": {"data.split": "random"},
    "cifar10": {"data.split": "random", "data.reduce_to": 32},
    "flowers102": {"data.split": "random", "data.reduce_to": 32},
    "caltech101": {"data.split": "random", "data.reduce_to": 32},
}


def get_config(layout: str, model: str | None) -> Config:
    """Return the paper's training config.

    Args:
        layout: The dataset layout, which selects the data protocol.
        model: The model name, or None for the paper's model.

    Returns:
        The config. A dataset that the paper does not use keeps its predefined splits.
    """
    if layout == "demo":
        return indvit.get_demo_config(model or "indvit_tiny")
    return indvit.get_paper_config(model or "indvit").override(_OVERRIDES_BY_LAYOUT.get(layout, {}))


_BIT_VEHICLE = DatasetSpec("BIT-Vehicle", "bit_vehicle", 6032)
_GENERAL_DATASETS = [
    DatasetSpec("CIFAR-10", "cifar10", 36000),
    DatasetSpec("Flowers-102", "flowers102", 4913),
    DatasetSpec("Caltech-101", "caltech101", 5206),
]
_VIT = "vit_base_patch16_224"

_RECALL_METRICS = ["mean_recall"] + [
    f"per_class.{name}.recall" for name in ("Truck", "Sedan", "SUV", "Minivan", "Bus", "Microbus")
]
# Published scores in percent, in the order of `_RECALL_METRICS`.
_VEHICLE_SCORES = {
    "resnet50": (95.93, 96.30, 98.50, 84.60, 99.80, 99.80, 96.60),
    _VIT: (95.75, 95.80, 98.40, 84.30, 99.90, 99.90, 96.20),
    "visformer_tiny": (96.05, 96.20, 98.50, 84.70, 99.95, 99.90, 97.00),
    "levit_256": (96.12, 96.00, 98.90, 85.60, 99.85, 99.99, 96.40),
    "cswin_tiny": (96.28, 97.00, 98.20, 85.80, 99.90, 99.95, 96.80),
    "indvit": (97.05, 97.60, 99.20, 87.20, 99.99, 99.99, 98.30),
}
_PUBLISHED_LATENCIES_MS = dict(zip(_VEHICLE_SCORES, (8.6372, 9.5764, 10.6314, 12.0295, 11.1245, 10.8236), strict=True))
# Published top-1 accuracy in percent, in the order of `_GENERAL_DATASETS`.
_GENERAL_SCORES = {
    "resnet18": (93.28, 75.59, 64.01),
    "resnet50": (94.35, 79.53, 64.19),
    _VIT: (98.42, 72.67, 68.59),
    "visformer_tiny": (96.44, 72.16, 53.04),
    "levit_256": (96.51, 71.85, 46.19),
    "cswin_tiny": (97.88, 76.78, 59.50),
    "indvit": (99.63, 80.21, 72.19),
}


def _measure_latencies() -> list[Row]:
    from experiments.tables.computed import measure_latency_ms

    return [
        {"model": model, "paper, ms": published_ms, "vcjax, ms": measure_latency_ms(indvit.get_paper_config(model))}
        for model, published_ms in _PUBLISHED_LATENCIES_MS.items()
    ]


def _make_variant(label: str, model: str, overrides: Mapping[str, object], *scores: float) -> Variant:
    """Create a variant with the published `scores` on BIT-Vehicle (optional) and then on the general datasets."""
    datasets = [_BIT_VEHICLE, *_GENERAL_DATASETS][-len(scores) :]
    published_scores = {dataset.name: score for dataset, score in zip(datasets, scores, strict=True)}
    return Variant(label, model, overrides, published_scores)


_NO_CNN_BRANCH = {"model_args.cnn_branch": False}
_NO_SPARSE_ATTENTION = {"model_args.sparse_attention": False}
_CONTRASTIVE_VIT_LABEL = "ViT, contrastive loss"
_ABLATION_METRICS = ("val.top1", "top1")

TABLES = {
    1: TrainedTable(
        "Table 1, models on BIT-Vehicle",
        [
            Variant(model, model, {}, {_BIT_VEHICLE.name: dict(zip(_RECALL_METRICS, scores, strict=True))})
            for model, scores in _VEHICLE_SCORES.items()
        ],
        (*_RECALL_METRICS, "top1"),
        datasets=[_BIT_VEHICLE],
        claimed_improvements=[("indvit", _VIT), ("indvit", "resnet50")],
    ),
    2: ComputedTable("Table 2, single-image latency", _measure_latencies, is_timed=True),
    3: TrainedTable(
        "Table 3, models on general image datasets",
        [_make_variant(model, model, {}, *scores) for model, scores in _GENERAL_SCORES.items()],
        datasets=_GENERAL_DATASETS,
        claimed_improvements=[("indvit", _VIT), ("indvit", "resnet50")],
    ),
    4: TrainedTable(
        "Table 4, ablation of the CNN branch and sparse attention",
        [
            _make_variant("ViT", _VIT, {}, 94.28, 95.12, 73.58, 64.75),
            _make_variant("Branch", "indvit", _NO_SPARSE_ATTENTION, 96.39, 96.84, 75.37, 65.18),
            _make_variant("Sparse attention", "indvit", _NO_CNN_BRANCH, 97.85, 96.26, 74.51, 66.30),
            _make_variant("IND-ViT", "indvit", {}, 98.42, 99.61, 77.42, 68.54),
        ],
        _ABLATION_METRICS,
        datasets=[_BIT_VEHICLE, *_GENERAL_DATASETS],
        claimed_improvements=[("IND-ViT", "ViT"), ("Branch", "ViT"), ("Sparse attention", "ViT")],
    ),
    5: TrainedTable(
        "Table 5, ablation of the contrastive loss",
        [
            _make_variant("ViT", _VIT, {}, 95.35, 98.42, 72.67, 68.59),
            _make_variant(_CONTRASTIVE_VIT_LABEL, _VIT, {"loss.contrastive": 1}, 96.20, 98.94, 74.14, 68.90),
            _make_variant("IND-ViT without it", "indvit", {"loss.contrastive": 0}, 96.45, 99.08, 78.34, 70.66),
            _make_variant("IND-ViT", "indvit", {}, 97.40, 99.62, 80.37, 72.56),
        ],
        _ABLATION_METRICS,
        datasets=[_BIT_VEHICLE, *_GENERAL_DATASETS],
        claimed_improvements=[(_CONTRASTIVE_VIT_LABEL, "ViT"), ("IND-ViT", "IND-ViT without it")],
    ),
}

_SMALL_MODELS = {"indvit": "indvit_small", _VIT: "vit_small_patch16_224"}
SUBSETS = [
    make_tiny_vehicles_subset(
        tables=(4, 5),
        overrides={"image_size": 112, "epochs": 3},
        model_substitutions=_SMALL_MODELS,
        multi_seed_labels=("ViT", "IND-ViT"),
        torch_variant_label="IND-ViT",
    ),
    SubsetSpec(
        title="CIFAR-10 subset",
        layout="cifar10",
        train_image_count=6000,
        name="cifar10-subset",
        description="The first 800 training and 200 test images of each class, re-split 6:2:2.",
        tables=(4, 5),
        overrides={"image_size": 112, "epochs": 1},
        model_substitutions=_SMALL_MODELS,
    ),
]
