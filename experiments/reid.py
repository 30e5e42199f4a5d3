"""Multi-scale re-identification (doi:10.2478/amns-2025-0181): the paper's recipe for each dataset, and its tables."""

from experiments.tables import DatasetSpec, SubsetSpec, TrainedTable, Variant
from vcjax.config.schema import Config
from vcjax.recipes import reid
from vcjax.recipes.base import get_small_backbone_args

MODEL = "reid_multiscale"

_OVERRIDES_BY_LAYOUT: dict[str, dict[str, object]] = {
    # The VehicleID schedule of fast-reid.
    "vehicleid": {"batch_size": 512, "epochs": 60, "optimizer.milestones": (30 / 60, 50 / 60)},
    "demo": {
        "pretrained": False,
        "image_size": 64,
        "batch_size": 32,
        "epochs": 12,
        "optimizer.learning_rate": 2e-3,
        "optimizer.schedule": "cosine",
    },
}


def get_config(layout: str, model: str | None) -> Config:
    """Return the paper's training config.

    Args:
        layout: The dataset layout, which selects the data protocol.
        model: The model name, or None for the paper's model.

    Returns:
        The config. For the demo layout, the model is smaller and is trained from scratch.
    """
    config = reid.get_paper_config(model or MODEL).override(_OVERRIDES_BY_LAYOUT.get(layout, {}))
    if layout != "demo":
        return config
    model_args = get_small_backbone_args(config.model) or {"depths": (1, 1, 1, 1), "width": 16}
    return config.override({f"model_args.{key}": value for key, value in model_args.items()})


_DATASETS = [DatasetSpec("VeRi-776", "veri776", 37778), DatasetSpec("VehicleID", "vehicleid", 113346)]
# Metric prefixes of VehicleID's three test lists. The metrics of the smallest list have no prefix.
_TEST_LIST_PREFIXES = ("", "test_lists.1600.", "test_lists.2400.")
_METRICS = [
    f"{list_prefix}{rerank_prefix}{name}"
    for list_prefix in _TEST_LIST_PREFIXES
    for rerank_prefix in ("", "reranked.")
    for name in ("mAP", "rank1", "rank5")
]
# The paper labels its VehicleID columns with these metrics, although the values cannot be mAP and rank-1.
_VEHICLEID_METRICS = [f"{prefix}{name}" for prefix in _TEST_LIST_PREFIXES for name in ("mAP", "rank1")]


def _make_variant(
    label: str,
    attention: str | None,
    fusion: bool,
    veri_scores: tuple[float, ...] = (),
    vehicleid_scores: tuple[float, ...] = (),
) -> Variant:
    """Create a variant with published scores in the order of `_METRICS` and of `_VEHICLEID_METRICS`."""
    published_scores = {
        "veri776": dict(zip(_METRICS, veri_scores, strict=False)),
        "vehicleid": dict(zip(_VEHICLEID_METRICS, vehicleid_scores, strict=False)),
    }
    return Variant(label, MODEL, {"model_args.attention": attention, "model_args.fusion": fusion}, published_scores)


_ATTENTION_BLOCKS = ("RGA", "ECA", "CBAM")

TABLES = {
    2: TrainedTable(
        "Table 2, ablation of attention and fusion",
        [
            _make_variant("Baseline", None, False, (82.36, 92.17, 94.67), (82.67, 92.31, 88.12, 90.26, 77.29, 95.84)),
            _make_variant(
                "Attention", "multiscale", False, (83.15, 93.25, 95.49), (86.22, 95.14, 88.2, 90.24, 77.84, 90.59)
            ),
            _make_variant("Fusion", None, True, (83.64, 94.36, 96.17), (84.57, 97.12, 88.11, 95.12, 74.48, 91.13)),
            _make_variant(
                "Both", "multiscale", True, (84.69, 97.64, 98.15), (89.23, 98.65, 88.26, 96.16, 77.97, 94.62)
            ),
        ],
        _METRICS,
        datasets=_DATASETS,
        claimed_improvements=[(label, "Baseline") for label in ("Attention", "Fusion", "Both")],
    ),
    6: TrainedTable(
        "Figure 6, attention blocks",
        [
            *(_make_variant(name, name.lower(), False) for name in _ATTENTION_BLOCKS),
            _make_variant("Attention", "multiscale", False, (76.42, 94.64, 98.15)),
        ],
        _METRICS,
        datasets=_DATASETS[:1],
        claimed_improvements=[("Attention", name) for name in _ATTENTION_BLOCKS],
    ),
}

SUBSETS = [
    SubsetSpec(
        title="Two-camera re-identification",
        layout="identity_csv",
        train_image_count=648,
        name="vehicle-reid-2cam",
        description="324 training identities, and 129 queries with one match each among 129 gallery images.",
        tables=(2,),
        overrides={"image_size": 96, "epochs": 9, "batch_size": 32},
        multi_seed_labels=("Baseline", "Both"),
        torch_variant_label="Both",
        torch_seed_count=1,
    )
]
