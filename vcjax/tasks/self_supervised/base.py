"""The base class of the self-supervised tasks."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from vcjax.config.data import DataConfig
from vcjax.config.schema import Config
from vcjax.data import samplers
from vcjax.data.dataset import DecodedDataset
from vcjax.data.records import Dataset, Record
from vcjax.models import Detector, create_model
from vcjax.preprocessing import Preprocessing
from vcjax.tasks.base import Batch, StepContext, Task
from vcjax.tasks.self_supervised.backbones import describe_backbone_weights, get_encoder_name


class SelfSupervisedTask(Task):
    """Trains one backbone of the detector `config.model` on unlabeled images. It makes no predictions."""

    usage_hint = "only prepares a backbone, and makes no predictions."
    model_type = Detector

    @classmethod
    def build_model(cls, config: Config, classes: Sequence[str], preprocessing: Preprocessing | None = None) -> Any:
        detector = super().build_model(config, classes)
        encoder = getattr(detector, get_encoder_name(detector, config.task)).clone(num_classes=0)
        preprocessing = preprocessing or Preprocessing(
            (config.image_size, config.image_size),
            mean=encoder.preprocessing.mean,
            std=encoder.preprocessing.std,
            letterbox=True,
        )
        return cls._wrap_encoder(encoder, detector, config).clone(preprocessing=preprocessing)

    @classmethod
    @abc.abstractmethod
    def _wrap_encoder(cls, encoder: Any, detector: Any, config: Config) -> Any:
        """Return the module that trains `encoder`, which is a headless backbone of `detector`."""

    @classmethod
    def get_pretrained_modules(cls, config: Config, backbone_names: Iterable[str]) -> dict[str, str]:
        return {"encoder": get_encoder_name(create_model(config.model), config.task)}

    @classmethod
    def describe_initial_weights(cls, config: Config, sources: Mapping[str, str]) -> str | None:
        return describe_backbone_weights(config.model, sources, [config.task], is_stage=True)

    @classmethod
    def prepare_labels(cls, dataset: Dataset, config: DataConfig) -> Dataset:
        records = [Record(record.name, record.image_source, 0) for record in dataset.records]
        return Dataset(dataset.layout, records, ["unlabeled"], source=dataset.source)

    @classmethod
    def get_output_classes(cls, dataset: Dataset, training_labels: Iterable[int]) -> list[str]:
        return []

    def sample_batch_indices(self, records: Sequence[Record], batch_size: int, rng: np.random.Generator) -> np.ndarray:
        return samplers.sample_shuffled_batches(len(records), batch_size, rng)

    def collate(self, examples: DecodedDataset, indices: np.ndarray, step: StepContext) -> Batch:
        return examples.read_batch(indices) | {"progress": np.full(len(indices), step.progress, np.float32)}
