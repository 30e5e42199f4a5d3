"""MSPTF (arXiv:2310.11307): the paper's recipe, with MAE and MoBY pre-fine-tuning, and its tables."""

from collections.abc import Mapping, Sequence

from experiments.tables import DatasetSpec, SubsetSpec, TrainedTable, Variant
from vcjax import create_model
from vcjax.config.schema import Config
from vcjax.models import Swin, ViT
from vcjax.recipes import msptf

MODEL = "msptf"
_SWIN = "cascade_rcnn_swin_tiny_patch4_window7_224"
_VIT = "cascade_rcnn_vit_base_patch16_224"


def get_config(layout: str, model: str | None) -> Config:
    """Return the paper's training config.

    Args:
        layout: The dataset layout, which selects the data protocol.
        model: The model name, or None for the paper's model.

    Returns:
        The config, which pre-fine-tunes a ViT backbone with MAE and a Swin backbone with MoBY.
    """
    if layout == "demo":
        config = msptf.get_demo_config(model or "msptf_tiny")
    else:
        config = msptf.get_paper_config(model or MODEL)
    detector = create_model(config.model)
    backbone_types = {type(getattr(detector, name)) for name in detector.backbones}
    overrides: dict[str, object] = {
        "prefinetune.mae": ViT in backbone_types,
        "prefinetune.moby": Swin in backbone_types,
    }
    if layout == "demo":
        overrides |= {"prefinetune.image_size": 64, "prefinetune.epochs": 4, "prefinetune.learning_rate": 1e-3}
    elif layout != "rdd2022" and detector.head == "conv":
        overrides["image_size"] = 1333  # the recipe's 800 is meant for the square images of RDD2022
    return config.override(overrides)


_HIGHWAY = DatasetSpec("Highway dataset (unreleased)", "voc", 1767, "highway")
_DHAKA = DatasetSpec("Dhaka-AI", "dhaka_ai", 2402)
_RDD = DatasetSpec("RDD2022", "rdd2022", 1582)
_HIGHWAY_CLASSES = ("car", "truck")
_COMMON_CLASSES = ("car", "rickshaw", "bus", "three wheelers CNG", "motorbike", "truck")
_RARE_CLASSES = ("pickup", "minivan", "auto rickshaw", "human hauler", "wheelbarrow", "taxi")
_DAMAGE_CLASSES = ("D00", "D10", "D20", "D40")

_NO_PREFINETUNING: dict[str, object] = {"prefinetune.mae": False, "prefinetune.moby": False}
_NO_EXTERNAL_DATA: dict[str, object] = {"prefinetune.data": None}
# The tables evaluate a fixed number of detections, which must not be derived from the dataset's box counts.
_DETECTION_LIMIT: dict[str, object] = {"model_args.max_detections": 100}

_VariantSpecs = Mapping[str, tuple[str, dict[str, object]]]
"""The model name and the config overrides of each variant, by label."""
_BACKBONE_VARIANTS: _VariantSpecs = {
    "Swin, MoBY": (_SWIN, {}),
    "ViT, MAE": (_VIT, {}),
    "Swin, supervised": (_SWIN, _NO_PREFINETUNING),
    "UniFormer": ("cascade_rcnn_uniformer_small", {}),
    "MSPTF": (MODEL, {}),
}
_ABLATION_VARIANTS: _VariantSpecs = {
    "Swin alone": (_SWIN, _NO_PREFINETUNING),
    "Plain sum": (MODEL, _NO_PREFINETUNING | {"model_args.fusion": "sum"}),
    "Fusion": (MODEL, _NO_PREFINETUNING),
    "Fusion and pre-fine-tuning": (MODEL, {}),
}
_DOMAIN_VARIANTS: _VariantSpecs = {
    "None": (MODEL, _NO_PREFINETUNING | _NO_EXTERNAL_DATA),
    "Another domain": (MODEL, {}),
    "The same domain": (MODEL, _NO_EXTERNAL_DATA),
}


def _make_table(
    title: str,
    variant_specs: _VariantSpecs,
    dataset: DatasetSpec,
    classes: Sequence[str],
    *published_rows: Sequence[float],
) -> TrainedTable:
    """Create a table in which the paper reports the last variant to be the best.

    `published_rows` has one entry per variant: the mAP followed by the AP of each of `classes`, or an empty tuple if
    the paper does not report that variant.
    """
    published_metrics = ["ap50_voc07", *(f"per_class.{name}.ap50_voc07" for name in classes)]
    variants = []
    for (label, (model, overrides)), scores in zip(variant_specs.items(), published_rows, strict=True):
        published_scores = {dataset.name: dict(zip(published_metrics, scores, strict=False))}
        variants.append(Variant(label, model, _DETECTION_LIMIT | overrides, published_scores))

    *baselines, best = variants
    improvements = [(best.label, variant.label) for variant in baselines if variant.published_scores[dataset.name]]
    if variant_specs is _ABLATION_VARIANTS:
        improvements.append(("Fusion", "Swin alone"))
    # Any table can also be run on RDD2022.
    damage_metrics = [f"per_class.{name}.ap50_voc07" for name in _DAMAGE_CLASSES if name not in classes]
    return TrainedTable(
        f"Table {title}",
        variants,
        metrics=(*published_metrics, *damage_metrics, "ap50", "ap"),
        required_keys=["prefinetune.data"] if variant_specs is _DOMAIN_VARIANTS else [],
        datasets=[dataset],
        claimed_improvements=improvements,
    )


# fmt: off
TABLES = {
    1: _make_table(
        "I, backbones on highway vehicles", _BACKBONE_VARIANTS, _HIGHWAY, _HIGHWAY_CLASSES,
        (87.5, 85.7, 89.3), (86.6, 84.7, 88.5), (87.9, 86.3, 89.5), (87.6, 85.8, 89.4), (88.6, 87.6, 89.6),
    ),
    2: _make_table(
        "II, backbones on common vehicles", _BACKBONE_VARIANTS, _DHAKA, _COMMON_CLASSES,
        (43.6, 67.1, 49.9, 61.2, 68.7, 48.7, 55.4),
        (33.9, 60.3, 43.6, 50.0, 58.2, 43.0, 56.7),
        (45.7, 68.5, 51.7, 69.0, 70.0, 58.4, 65.6),
        (47.3, 68.6, 58.8, 68.7, 77.3, 58.8, 64.6),
        (49.1, 74.4, 58.6, 68.9, 76.7, 57.0, 63.3),
    ),
    3: _make_table(
        "III, backbones on rare vehicles", _BACKBONE_VARIANTS, _DHAKA, _RARE_CLASSES,
        (43.6, 42.6, 38.8, 50.3, 36.4, 18.2, 71.7),
        (33.9, 32.6, 31.1, 34.8, 29.8, 18.2, 72.1),
        (45.7, 50.3, 42.9, 54.9, 45.4, 21.6, 69.8),
        (47.3, 46.9, 41.1, 56.2, 36.4, 25.3, 71.7),
        (49.1, 48.0, 47.9, 53.7, 54.9, 31.6, 72.7),
    ),
    4: _make_table(
        "IV, backbones on road damage", _BACKBONE_VARIANTS, _RDD, _DAMAGE_CLASSES,
        (83.0, 79.6, 83.5, 89.1, 79.6),
        (81.5, 78.8, 82.1, 88.9, 76.2),
        (84.6, 79.6, 79.2, 90.4, 89.4),
        (85.5, 87.6, 84.6, 88.5, 81.2),
        (87.2, 87.7, 82.5, 90.5, 88.3),
    ),
    5: _make_table(
        "V, fusion and pre-fine-tuning on highway vehicles", _ABLATION_VARIANTS, _HIGHWAY, _HIGHWAY_CLASSES,
        (87.5, 85.7, 89.3), (), (88.4, 87.5, 89.3), (88.6, 87.6, 89.6),
    ),
    6: _make_table(
        "VI, fusion and pre-fine-tuning on road damage", _ABLATION_VARIANTS, _RDD, _DAMAGE_CLASSES,
        (83.0, 79.6, 83.5, 89.1, 79.6), (), (86.3, 87.2, 78.6, 89.9, 89.7), (87.2, 87.7, 82.5, 90.5, 88.3),
    ),
    7: _make_table(
        "VII, pre-fine-tuning domain for highway vehicles", _DOMAIN_VARIANTS, _HIGHWAY, _HIGHWAY_CLASSES,
        (88.4, 87.5, 89.3), (87.8, 86.9, 89.4), (88.6, 87.6, 89.6),
    ),
    8: _make_table(
        "VIII, pre-fine-tuning domain for road damage", _DOMAIN_VARIANTS, _RDD, _DAMAGE_CLASSES,
        (86.3, 87.2, 78.6, 89.9, 89.7), (84.6, 85.1, 76.6, 89.0, 87.5), (87.2, 87.7, 82.5, 90.5, 88.3),
    ),
}
# fmt: on


_LIGHT_HEAD_FIELDS = (
    "head",
    "rois",
    "training_proposals",
    "proposals",
    "anchor_scale",
    "low_quality_iou",
    "pyramid_width",
)


def _get_light_recipe_overrides() -> dict[str, object]:
    """Return the overrides that give a detector on any backbone the head and the recipe of `msptf_tiny`."""
    model = create_model("msptf_tiny")
    config = msptf.get_paper_config("msptf_tiny")
    overrides = {f"model_args.{name}": getattr(model, name) for name in _LIGHT_HEAD_FIELDS}
    overrides["model_args.backbone.drop_path"] = 0
    for group in ("optimizer", "augment"):
        overrides |= {f"{group}.{key}": value for key, value in getattr(config, group)}
    return overrides | {"batch_size": config.batch_size}


SUBSETS = [
    SubsetSpec(
        title="Road damage",
        layout="rdd2022",
        train_image_count=356,
        name="rdd2022-subset",
        description=(
            "446 images of China_MotorBike, with near-duplicates removed. "
            "Every variant uses the light head and the recipe of `msptf_tiny`."
        ),
        tables=(4, 6),
        overrides={
            "image_size": 160,
            "epochs": 5,
            "model_args.head_width": 512,
            "model_args.rois": 64,
            "model_args.training_proposals": 300,
            "model_args.proposals": 100,
            "prefinetune.epochs": 4,
            "prefinetune.image_size": 112,
            "prefinetune.learning_rate": 1e-4,
        },
        base_overrides=_get_light_recipe_overrides(),
        model_substitutions={MODEL: "msptf_tiny", _VIT: "cascade_rcnn_vit_tiny_patch16_224"},
        variant_labels=("Swin, MoBY", "ViT, MAE", "Swin, supervised", "MSPTF", *_ABLATION_VARIANTS),
    )
]
