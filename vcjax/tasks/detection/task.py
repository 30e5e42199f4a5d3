"""The object detection task."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vcjax import ops
from vcjax.config.data import DataConfig
from vcjax.config.schema import Config
from vcjax.data import samplers
from vcjax.data.augment.boxes import augment_images_and_boxes, normalize_letterboxed_images
from vcjax.data.dataset import DecodedDataset
from vcjax.data.duplicates import Signatures
from vcjax.data.records import BOX_COLUMNS, Dataset, Record
from vcjax.data.splits import Split
from vcjax.losses import detection_losses
from vcjax.metrics.detection import compute_detection_metrics
from vcjax.models import Detector
from vcjax.models.detection import Targets
from vcjax.preprocessing import Preprocessing
from vcjax.tasks.base import Batch, ClassTableSpec, ExportSpec, LossAux, Scores, StepContext, Task, Variables
from vcjax.tasks.detection.data import compute_input_size, filter_boxes, split_detection_records
from vcjax.tasks.detection.outputs import extract_detections, format_detections
from vcjax.tasks.evaluation_result import ErrorCase, EvaluationResult, Explainer
from vcjax.tasks.predictions import Detections
from vcjax.tasks.self_supervised.backbones import describe_backbone_weights

# Margins for false positives, and for new images with more objects than any in the dataset.
_DETECTIONS_PER_BOX = 2
_PROPOSALS_PER_DETECTION = 2
_MIN_BOX_SLOTS = 8
_METRIC_NAMES = ("ap50_voc07", "ap50", "ap")
_EXPORTED_OUTPUTS = ("boxes", "labels", "scores", "valid")


class DetectionTask(Task):
    """Predicts a bounding box and a class for each object.

    Ground-truth boxes are padded to the largest box count in the training split, so none is dropped.
    """

    primary_metric = "ap50_voc07"
    curve_metrics = _METRIC_NAMES
    usage_hint = "is a detector. For re-identification, train --model reid_baseline."
    model_type = Detector
    prediction_type = Detections
    prediction_columns = ("label", "score", *BOX_COLUMNS)
    class_table = ClassTableSpec("boxes", {name: name for name in _METRIC_NAMES}, "no box to score, and so no AP")
    uses_boxes = True
    min_memory_image_size = 512  # the proposals' memory is independent of the image size

    @classmethod
    def derive_model_args(cls, config: Config, records: Sequence[Record]) -> dict[str, int]:
        """Return the detector's inference limits for `records`.

        `max_detections` grows with the largest box count of an image, and `proposals` with `max_detections`. Neither
        falls below the model's default, and one that `config.model_args` sets is omitted.
        """
        model = cls.build_model(config, ())
        max_detections = model.max_detections
        if "max_detections" not in config.model_args:
            max_box_count = max(len(record.boxes) for record in records)
            max_detections = max(max_detections, _DETECTIONS_PER_BOX * max_box_count)
        limits = {"max_detections": max_detections}
        if hasattr(model, "proposals"):  # a two-stage detector
            limits["proposals"] = max(model.proposals, _PROPOSALS_PER_DETECTION * max_detections)
        return {name: limit for name, limit in limits.items() if name not in config.model_args}

    @classmethod
    def resolve_preprocessing(cls, config: Config, dataset: Dataset, preprocessing: Preprocessing) -> Preprocessing:
        size = compute_input_size(dataset.records, config.image_size)
        return dataclasses.replace(preprocessing, denoise=config.data.denoise, size=size)

    @classmethod
    def get_prefinetune_methods(cls, config: Config) -> list[str]:
        return config.prefinetune.methods

    @classmethod
    def describe_initial_weights(cls, config: Config, sources: Mapping[str, str]) -> str | None:
        return describe_backbone_weights(config.model, sources, config.prefinetune.methods, is_stage=False)

    @classmethod
    def prepare_labels(cls, dataset: Dataset, config: DataConfig) -> Dataset:
        return filter_boxes(dataset, config)

    @classmethod
    def split_dataset(cls, records: Sequence[Record], signatures: Signatures, config: DataConfig) -> Split:
        return split_detection_records(records, signatures, config)

    def sample_batch_indices(self, records: Sequence[Record], batch_size: int, rng: np.random.Generator) -> np.ndarray:
        labels = np.array([record.label for record in records])
        return samplers.sample_balanced_batches(labels, batch_size, self.config.data.balance, rng)

    def collate(self, examples: DecodedDataset, indices: np.ndarray, step: StepContext) -> Batch:
        # A power of two, so that other datasets can reuse the compiled step.
        slot_count = max(_MIN_BOX_SLOTS, 1 << (examples.max_box_count - 1).bit_length())
        targets = np.zeros((len(indices), slot_count, 5), np.float32)
        for image_targets, index in zip(targets, indices, strict=True):
            boxes = [box[:5] for box in examples.records[index].boxes if box.kind != "crowd"]
            image_targets[: len(boxes)] = np.reshape(boxes, (-1, 5))
        scale = np.random.default_rng(step.seed).choice(self.config.augment.scales)
        input_size = [max(1, round(scale * side)) for side in self.model.preprocessing.size]
        return examples.read_batch(indices) | {
            "boxes": targets[..., 1:],
            "labels": targets[..., 0].astype(np.int32),
            # An empty array, whose shape passes the input size to `augment` as a static value.
            "input_size": np.zeros((len(indices), *input_size, 0), np.uint8),
        }

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        boxes = _scale_boxes(batch["boxes"], batch["extent"] / batch["size"])
        pixels, extents, boxes = augment_images_and_boxes(
            batch["image"], batch["extent"], boxes, key, batch["input_size"].shape[1:3], self.config.augment
        )
        targets = Targets(boxes, batch["labels"], ops.has_area(boxes))
        return {"image": self._preprocess(pixels, extents), "extent": extents, "targets": targets}

    def compute_loss(self, variables: Variables, batch: Batch, key: jax.Array) -> tuple[jax.Array, LossAux]:
        sampled_outputs, updates = self.model.apply(
            variables,
            batch["image"],
            batch["targets"],
            batch["extent"],
            method="sampled",
            rngs={"dropout": key},
            mutable=["batch_stats"],
        )
        loss_terms = detection_losses(sampled_outputs)
        return jnp.stack(list(loss_terms.values())).sum(), LossAux(loss_terms, dict(updates))

    def infer(self, variables: Variables, batch: Batch, min_score: Any = None) -> Batch:
        """Return padded `boxes` in the original images' pixels, `labels`, `scores`, `valid`, and the images' `size`."""
        model = self.model if min_score is None else self.model.clone(min_score=min_score)
        detections = model.apply(variables, self._preprocess(batch["image"], batch["extent"]), batch["extent"])
        boxes = _scale_boxes(detections.boxes, batch["size"] / batch["extent"])
        return detections._asdict() | {"boxes": ops.clip_boxes(boxes, batch["size"][:, None]), "size": batch["size"]}

    def get_inference_options(self, min_score: float | None = None) -> dict[str, Any]:
        if min_score is None:
            return {"min_score": np.float32(self.model.min_score)}
        # The model keeps scores above its threshold, and a caller's `min_score` is inclusive.
        return {"min_score": np.nextafter(np.float32(min_score), np.float32(0))}

    def decode_outputs(self, outputs: Batch) -> list[Detections]:
        return extract_detections(outputs)

    def format_prediction(self, prediction: Detections) -> list[dict[str, Any]]:
        return format_detections(prediction, self.classes)

    def get_export_spec(self) -> ExportSpec:
        def detect(variables: Variables, image: jax.Array, extent: jax.Array) -> Sequence[jax.Array]:
            # All slots are filled regardless of score, so that the caller can apply any threshold.
            outputs = self.infer(variables, {"image": image, "extent": extent, "size": extent}, min_score=0)
            outputs["valid"] = outputs["scores"] > self.model.min_score
            return [outputs[name] for name in _EXPORTED_OUTPUTS]

        return ExportSpec(detect, _EXPORTED_OUTPUTS, self.classes)

    def create_explainer(self, variables: Variables) -> Explainer:
        from vcjax.tasks.detection.explain import DetectorExplainer  # slow to import

        return DetectorExplainer(self, variables)

    def compute_metrics(self, outputs: Batch, examples: DecodedDataset) -> Scores:
        ground_truth = [record.boxes for record in examples.records]
        return compute_detection_metrics(extract_detections(outputs), ground_truth, self.classes)

    @classmethod
    def format_metrics(cls, scores: Scores) -> list[str]:
        heading, *lines = super().format_metrics(scores)
        return [f"{heading}, {scores['boxes']:,} boxes", *lines]

    def plot_results(self, result: EvaluationResult) -> None:
        from vcjax.tasks.detection import figures  # slow to import

        figures.plot_results(result)

    def collect_errors(self, result: EvaluationResult, count: int) -> list[ErrorCase]:
        from vcjax.tasks.detection import figures  # slow to import

        return figures.collect_errors(result, count)

    def _preprocess(self, pixels: jax.Array, extents: jax.Array) -> jax.Array:
        return normalize_letterboxed_images(pixels, extents, self.model.preprocessing).astype(self.dtype)


def _scale_boxes(boxes: jax.Array, scales: jax.Array) -> jax.Array:
    """Multiply `boxes` `[batch, slots, 4]` by each image's (height, width) `scales` `[batch, 2]`."""
    return boxes * jnp.tile(scales[:, None, ::-1], 2)
