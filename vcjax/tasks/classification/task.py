"""The image classification task."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from vcjax import losses, ops
from vcjax.config.data import DataConfig
from vcjax.config.schema import Config
from vcjax.data import label_maps, samplers
from vcjax.data.augment.images import augment_images, evaluation_view
from vcjax.data.augment.mixup import apply_mixup_cutmix
from vcjax.data.dataset import DecodedDataset
from vcjax.data.duplicates import Signatures
from vcjax.data.records import Dataset, Record
from vcjax.data.splits import Split
from vcjax.errors import VcjaxError
from vcjax.metrics.classification import TOP_K, compute_classification_metrics
from vcjax.tasks.base import Batch, ClassTableSpec, ExportSpec, LossAux, Scores, StepContext, Task, Variables
from vcjax.tasks.evaluation_result import ErrorCase, EvaluationResult, Explainer
from vcjax.tasks.predictions import Classification, Prediction

_MIXUP_KEY_INDEX = 2**31 - 1  # folded into the step's key; no example has this index


def require_image_level_labels(dataset: Dataset) -> Dataset:
    """Return `dataset` with one label for each image, or raise `VcjaxError` if it has only bounding boxes."""
    dataset = dataset.select_annotations(use_boxes=False)
    if dataset.has_boxes:
        raise VcjaxError(
            f"{dataset.source} holds boxes. Bounding boxes require a detector, such as cascade_rcnn_resnet18."
        )
    return dataset


class ClassificationTask(Task):
    """Predicts one class for each image.

    The loss is cross-entropy, plus the contrastive loss (IND-ViT Eq. 15) and the triplet loss if their weights in
    `config.loss` are not 0.
    """

    primary_metric = "top1"
    curve_metrics: ClassVar[tuple[str, ...]] = ("top1",)
    usage_hint = (
        "is a classifier. For re-identification, train --model reid_baseline; for detection, cascade_rcnn_resnet18."
    )
    prediction_type: ClassVar[type] = Classification
    prediction_columns: ClassVar[tuple[str, ...]] = ("label", "score")
    class_table: ClassVar[ClassTableSpec | None] = ClassTableSpec(
        "images", {"precision": "precision", "recall": "recall", "f1": "F1"}, "no image to score, and so no recall"
    )

    @classmethod
    def validate_config(cls, config: Config) -> None:
        super().validate_config(config)
        augment, loss = config.augment, config.loss
        if augment.mixup + augment.cutmix > 1:
            raise VcjaxError(
                "augment.mixup and augment.cutmix are probabilities whose sum must be at most 1; "
                f"got {augment.mixup} and {augment.cutmix}."
            )
        if (augment.mixup or augment.cutmix) and (loss.contrastive or loss.triplet):
            raise VcjaxError(
                "augment.mixup and augment.cutmix produce soft labels, and require loss.contrastive=0 and "
                f"loss.triplet=0; got {loss.contrastive} and {loss.triplet}."
            )

    @classmethod
    def prepare_labels(cls, dataset: Dataset, config: DataConfig) -> Dataset:
        dataset = require_image_level_labels(dataset)
        if dataset.has_identities:
            raise VcjaxError(
                f"{dataset.source} holds identities, not classes. Use a model such as reid_baseline, "
                "or train another with --config.task=reid."
            )
        return label_maps.apply_label_map(dataset, config)

    @classmethod
    def split_dataset(cls, records: Sequence[Record], signatures: Signatures, config: DataConfig) -> Split:
        if len({record.label for record in records}) < 2:
            raise VcjaxError("The data has images of only one class; training requires at least two.")
        return super().split_dataset(records, signatures, config)

    def sample_batch_indices(self, records: Sequence[Record], batch_size: int, rng: np.random.Generator) -> np.ndarray:
        return samplers.sample_balanced_batches(self._get_labels(records), batch_size, self.config.data.balance, rng)

    def collate(self, examples: DecodedDataset, indices: np.ndarray, step: StepContext) -> Batch:
        labels = self._get_labels([examples.records[index] for index in indices])
        return examples.read_batch(indices) | {"label": labels}

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        config = self.config.augment
        images = augment_images(batch["image"], key, self.model.preprocessing, config)
        if config.mixup or config.cutmix:
            mixup_key = jax.random.fold_in(key, _MIXUP_KEY_INDEX)
            images, mixing_weights = apply_mixup_cutmix(images, mixup_key, config.mixup, config.cutmix)
            one_hot = jax.nn.one_hot(batch["label"], len(self.classes))
            soft_labels = one_hot + mixing_weights[:, None] * (ops.roll_global_batch(one_hot) - one_hot)
            batch = batch | {"soft_label": soft_labels}
        return batch | {"image": images.astype(self.dtype)}

    def compute_loss(self, variables: Variables, batch: Batch, key: jax.Array) -> tuple[jax.Array, LossAux]:
        config, labels = self.config.loss, batch["label"]
        features, updates = self.model.apply(
            variables,
            batch["image"],
            train=True,
            method="features",
            rngs={"dropout": key},
            mutable=["batch_stats"],
        )
        targets: Any = batch.get("soft_label", labels)
        loss = losses.cross_entropy(features["logits"], targets, config.label_smoothing)
        metrics = {"cross_entropy": loss, "top1": (features["logits"].argmax(-1) == labels).mean()}
        loss *= config.cross_entropy
        if config.contrastive:
            metrics["contrastive"] = losses.contrastive_loss(
                features["embedding"], labels, config.contrastive_threshold
            )
            loss += config.contrastive * metrics["contrastive"]
        if config.triplet:
            features_before_neck = features.get("pooled", features["embedding"])
            metrics["triplet"] = losses.triplet_loss(features_before_neck, labels, config.triplet_margin)
            loss += config.triplet * metrics["triplet"]
        return loss, LossAux(metrics, dict(updates))

    def infer(self, variables: Variables, batch: Batch) -> Batch:
        logits = self.model.apply(variables, self._preprocess(batch["image"]))
        _, top_labels = jax.lax.top_k(logits, min(TOP_K, len(self.classes)))
        return {"ranked": top_labels, "score": jax.nn.softmax(logits).max(-1)}

    def embed(self, variables: Variables, batch: Batch) -> Batch:
        return {"embedding": self._compute_features(variables, batch["image"])["embedding"]}

    def decode_outputs(self, outputs: Batch) -> Sequence[Prediction]:
        return list(map(Classification, outputs["ranked"][:, 0].tolist(), outputs["score"].tolist()))

    def format_prediction(self, prediction: Classification) -> list[dict[str, Any]]:
        return [{"label": self.classes[prediction.label], "score": prediction.score}]

    def get_export_spec(self) -> ExportSpec:
        def classify(variables: Variables, image: jax.Array) -> Sequence[jax.Array]:
            logits = self._compute_features(variables, image)["logits"]
            return jax.nn.softmax(logits), logits

        return ExportSpec(classify, ("scores", "logits"), self.classes)

    def create_explainer(self, variables: Variables) -> Explainer:
        from vcjax.tasks.classification.explain import ClassifierExplainer  # slow to import

        return ClassifierExplainer(self.model, variables, None if self.uses_identities else self.classes)

    def compute_metrics(self, outputs: Batch, examples: DecodedDataset) -> Scores:
        return compute_classification_metrics(self._get_labels(examples.records), outputs["ranked"], self.classes)

    def plot_results(self, result: EvaluationResult) -> None:
        from vcjax.tasks.classification import figures  # slow to import

        figures.plot_results(result)

    def collect_errors(self, result: EvaluationResult, count: int) -> list[ErrorCase]:
        from vcjax.tasks.classification import figures  # slow to import

        return figures.collect_errors(result, count)

    def _compute_features(self, variables: Variables, images: jax.Array) -> Any:
        return self.model.apply(variables, self._preprocess(images), method="features")

    def _preprocess(self, images: jax.Array) -> jax.Array:
        return evaluation_view(images, self.model.preprocessing).astype(self.dtype)

    def _get_labels(self, records: Sequence[Record]) -> np.ndarray:
        return np.array([record.label for record in records], np.int32)
