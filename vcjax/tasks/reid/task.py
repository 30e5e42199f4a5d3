"""The vehicle re-identification task."""

import functools
from collections.abc import Iterable, Sequence

import jax
import numpy as np

from vcjax.config.data import DataConfig
from vcjax.data import label_maps, samplers
from vcjax.data.dataset import DecodedDataset
from vcjax.data.duplicates import Signatures
from vcjax.data.records import Dataset, Record
from vcjax.data.splits import Split
from vcjax.losses.pairs import l2_normalize
from vcjax.tasks.base import Batch, ExportSpec, Scores, Variables
from vcjax.tasks.classification.task import ClassificationTask, require_image_level_labels
from vcjax.tasks.evaluation_result import ErrorCase, EvaluationResult
from vcjax.tasks.predictions import Embedding, Prediction
from vcjax.tasks.reid.data import split_identities
from vcjax.tasks.reid.metrics import compute_reid_metrics, format_reid_metrics


class ReidTask(ClassificationTask):
    """Matches images of vehicles that are absent from the training split.

    The model is trained as a classifier of the training identities, on batches of P identities with K images each.
    Evaluation ranks a gallery by the cosine similarity of the embeddings.
    """

    primary_metric = "mAP"
    curve_metrics = ("top1", "mAP", "rank1", "rank5")
    usage_hint = "is a re-identification model and predicts no labels. Use `vcjax search`."
    prediction_type = Embedding
    prediction_columns = ()
    class_table = None
    label_noun = "training identities"
    uses_identities = True

    @classmethod
    def prepare_labels(cls, dataset: Dataset, config: DataConfig) -> Dataset:
        return label_maps.assign_identity_labels(require_image_level_labels(dataset))

    @classmethod
    def split_dataset(cls, records: Sequence[Record], signatures: Signatures, config: DataConfig) -> Split:
        return split_identities(records, signatures, config)

    @classmethod
    def get_output_classes(cls, dataset: Dataset, training_labels: Iterable[int]) -> list[str]:
        return [dataset.classes[label] for label in sorted(set(training_labels))]

    def sample_batch_indices(self, records: Sequence[Record], batch_size: int, rng: np.random.Generator) -> np.ndarray:
        labels = self._get_labels(records)
        images_per_identity = samplers.resolve_images_per_identity(
            labels, batch_size // self.config.accumulate, self.config.data.images_per_identity
        )
        return samplers.sample_identity_batches(labels, batch_size, images_per_identity, rng)

    def infer(self, variables: Variables, batch: Batch) -> Batch:
        return {"embedding": l2_normalize(self.embed(variables, batch)["embedding"])}

    def decode_outputs(self, outputs: Batch) -> Sequence[Prediction]:
        return list(map(Embedding, outputs["embedding"]))

    def get_export_spec(self) -> ExportSpec:
        def embed(variables: Variables, image: jax.Array) -> Sequence[jax.Array]:
            return [self.infer(variables, {"image": image})["embedding"]]

        return ExportSpec(embed, ("embedding",), classes=[])  # identity names may be license plate numbers

    def compute_metrics(self, outputs: Batch, examples: DecodedDataset) -> Scores:
        return compute_reid_metrics(outputs["embedding"], examples, self.config.rerank)

    @classmethod
    def format_metrics(cls, scores: Scores) -> list[str]:
        return format_reid_metrics(scores)

    def plot_results(self, result: EvaluationResult) -> None:
        from vcjax.tasks.reid import figures  # slow to import

        figures.plot_results(result)

    def collect_errors(self, result: EvaluationResult, count: int) -> list[ErrorCase]:
        from vcjax.tasks.reid import figures  # slow to import

        return figures.collect_errors(result, count)

    def _get_labels(self, records: Sequence[Record]) -> np.ndarray:
        return np.array([self._identity_indices[record.identity] for record in records], np.int32)

    @functools.cached_property
    def _identity_indices(self) -> dict[str | None, int]:
        return {identity: index for index, identity in enumerate(self.classes)}
