"""Benchmark cases, and the suites that produce the tables in the docs, with their speedup targets."""

import dataclasses
from pathlib import Path
from typing import Literal

RESULTS_DIRECTORY = Path(__file__).resolve().parents[1] / "results"
CaseKind = Literal[
    "steps",
    "inference",
    "epochs",
    "commands",
    "mirror",
    "scoring",
    "static",
    "tests",
    "default",
    "training",
    "ablation",
    "experiment",
]


@dataclasses.dataclass(frozen=True)
class Case:
    """One benchmark case. Its `str` identifies it in records and for `--only`.

    Attributes:
        kind: Selects the measurement.
        model: The model name. For `scoring`, `cosine` or `reranked`; for `experiment`, the experiment's name.
        image_size: The input size, or 0 if the case does not set one.
        batch_size: The batch size. For `scoring`, the number of queries.
        count: The number of images in an epoch or a prediction. For `mirror`, the number of epochs; for `scoring`, the
            gallery size.
        precision: The value of the config key `precision`.
        target: The target speedup over PyTorch. For `static`, the fraction of kernel launches to eliminate.
        data: The path of the dataset, relative to `--data`.
        pretrained: Whether to start from the recipe's pretrained weights.
        arguments: For `ablation`, the optimizations to toggle. For a case that runs a command, its options.
    """

    kind: CaseKind
    model: str
    image_size: int
    batch_size: int
    count: int = 0
    precision: str = "auto"
    target: float | None = dataclasses.field(default=None, compare=False)
    data: str = ""
    pretrained: bool = False
    arguments: tuple[str, ...] = ()

    def __str__(self) -> str:
        fields = [self.kind, self.model]
        fields += [str(number) for number in (self.image_size, self.batch_size, self.count) if number]
        if self.precision != "auto":
            fields.append(self.precision)
        if self.pretrained:
            fields.append("pretrained")
        if self.kind == "experiment":
            fields.append(self.data)
        return ":".join([*fields, *self.arguments])

    def to_smoke_case(self) -> "Case":
        """Return this case at the smallest size that still runs the same code."""
        if not self.image_size and self.kind != "scoring":  # a command, which `BenchmarkOptions.smoke_run` shrinks
            return self
        count = min(self.count, 1 if self.kind == "mirror" else 8)
        return dataclasses.replace(self, image_size=64, batch_size=4, count=count, target=None)


_B4 = "efficientnet_b4"
_SIMAM = "simam_efficientnet_b4"
_MOBILENET = "mobilenetv2_100"
_VIT = "vit_small_patch16_224"
_SWIN = "swin_tiny_patch4_window7_224"
SUBSET_DIRECTORIES = {
    "dsicbamnet": "tiny-vehicles",
    _SIMAM: "stanford_cars",
    "indvit_small": "tiny-vehicles",
    "reid_multiscale": "Vehicle-Re-ID-Dataset/manifest.csv",
    "msptf_tiny": "RDD2022",
}
"""The small dataset for each paper's model, relative to `--data`."""

_CPU_CASES = [
    Case("steps", _B4, 224, 8, target=2),
    Case("steps", _SIMAM, 160, 16, target=2),
    Case("steps", _MOBILENET, 224, 8, target=2),
    Case("steps", _MOBILENET, 136, 64, target=2),
    Case("steps", "dsicbamnet", 224, 8, target=2),
    Case("steps", "dsicbamnet", 176, 64, target=2),
    Case("steps", _VIT, 224, 8, target=1.05),
    Case("steps", "indvit_small", 160, 16, target=1.05),
    Case("steps", "resnet50", 224, 8, target=1.1),
    Case("steps", _SWIN, 224, 8, target=1.1),
    Case("steps", "reid_multiscale", 96, 16, target=1.1),
    Case("steps", "cascade_rcnn_resnet18", 256, 4, target=1.1),
    Case("steps", "msptf_tiny", 224, 2, target=1.1),
    *(Case("inference", model, 224, batch, target=2) for model in (_B4, _MOBILENET, "dsicbamnet") for batch in (1, 32)),
    Case("epochs", "dsicbamnet", 176, 64, 256),
    Case("epochs", _SIMAM, 160, 16, 64),
    Case("epochs", "indvit_small", 160, 16, 48),
    Case("epochs", "reid_multiscale", 96, 16, 48),
    Case("epochs", "msptf_tiny", 224, 2, 8),
    Case("commands", "dsicbamnet", 224, 32, 512),
    Case("commands", _SIMAM, 160, 16, 128, pretrained=True),
    Case("commands", "indvit_small", 160, 16, 64, pretrained=True),
    Case("commands", "reid_multiscale", 96, 16, pretrained=True),
    Case("commands", "msptf_tiny", 224, 2, 16, pretrained=True),
    Case("scoring", "cosine", 0, 1678, 11579),
    Case("scoring", "cosine", 0, 1678, 115790),
    Case("scoring", "reranked", 0, 1678, 11579),
]
_BASELINE_CASES = [
    Case("steps", model, 240 if model.endswith("240") else 224, 8)
    for model in (
        "densenet201",
        "deit_small_patch16_224",
        "crossvit_small_240",
        "convit_small",
        "pvt_v2_b2_li",
        "maxvit_tiny_rw_224",
        "visformer_tiny",
        "levit_256",
        "cswin_tiny",
        "uniformer_small",
    )
]
STEP_SPEEDUP_TARGET = 1.2
"""The target speedup over PyTorch of a GPU training step without data loading."""
# The input size and batch size of each paper's classification or re-identification model.
_BACKBONE_SIZES = {"dsicbamnet": (224, 32), _SIMAM: (224, 32), "indvit": (224, 32), "reid_multiscale": (256, 64)}
_GPU_CASES = [
    *(Case("epochs", model, size, batch, 2048, target=2) for model, (size, batch) in _BACKBONE_SIZES.items()),
    Case("epochs", "msptf", 800, 4, 40, target=2),
    *(
        Case("steps", model, _BACKBONE_SIZES.get(model, (224,))[0], batch, target=STEP_SPEEDUP_TARGET)
        for batch in (32, 256)
        for model in ("vit_base_patch16_224", *_BACKBONE_SIZES, "resnet50", _SWIN)
    ),
    Case("steps", "msptf_tiny", 512, 32, target=STEP_SPEEDUP_TARGET),
    *(Case("commands", model, size, batch, 2048) for model, (size, batch) in _BACKBONE_SIZES.items()),
]
_PARITY_CASES = [
    Case("mirror", "dsicbamnet", 112, 32, 12, data="tiny-vehicles"),
    Case("mirror", _SIMAM, 160, 32, 6, data="stanford_cars", pretrained=True),
    Case("mirror", "indvit_tiny", 224, 32, 3, data="tiny-vehicles", pretrained=True),
    Case("mirror", "reid_multiscale", 128, 32, 6, data="Vehicle-Re-ID-Dataset/manifest.csv", pretrained=True),
    Case("mirror", "msptf_tiny", 256, 4, 4, data="RDD2022", pretrained=True),
]
# The input size, batch size and epoch count, in the order of `SUBSET_DIRECTORIES`.
_CPU_PARITY_SIZES = [(48, 32, 8), (96, 16, 3), (64, 32, 2), (48, 32, 2), (96, 4, 1)]
PAPER_SIZES = _BACKBONE_SIZES | {"msptf_tiny": (512, 4)}
"""The input size and batch size at which each paper's model is measured on a GPU."""
_GPU_DEFAULT_SIZES = {
    "vit_base_patch14_dinov2": (224, 32),
    "reid_baseline": (256, 64),
    "cascade_rcnn_resnet50": (800, 4),
}
_STATIC_CASES = [
    Case("static", model, size, batch, precision="bfloat16", target=0.3 if model in PAPER_SIZES else None)
    for model, (size, batch) in (PAPER_SIZES | _GPU_DEFAULT_SIZES).items()
]

SUITES = {
    "cpu": _CPU_CASES,
    "baselines": _BASELINE_CASES,
    "gpu": _GPU_CASES,
    "gpu-static": _STATIC_CASES,
    "mirror": [
        dataclasses.replace(case, precision=dtype) for case in _PARITY_CASES for dtype in ("bfloat16", "float32")
    ],
    "cpu-mirror": [
        Case("mirror", model, *sizes, "float32", data=data, pretrained=True)
        for (model, data), sizes in zip(SUBSET_DIRECTORIES.items(), _CPU_PARITY_SIZES, strict=True)
    ],
}
SUITE_TIMEOUT_MINUTES = {"gpu": 8.5, "mirror": 8.5, "gpu-queue": 8.5}
"""The default of `--minutes` for the suites that have a timeout."""
