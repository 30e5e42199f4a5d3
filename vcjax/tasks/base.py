"""The base class of all tasks."""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from vcjax.config.data import DataConfig
from vcjax.config.schema import Config
from vcjax.config.task_specs import is_supported_key
from vcjax.data.dataset import DecodedDataset
from vcjax.data.duplicates import Signatures
from vcjax.data.records import Dataset, Record
from vcjax.data.splits import Split, split_records
from vcjax.errors import VcjaxError
from vcjax.formatting import format_table
from vcjax.models import Classifier, Detector, Model, create_model
from vcjax.ops import dispatch
from vcjax.preprocessing import Preprocessing
from vcjax.tasks.evaluation_result import ErrorCase, EvaluationResult, Explainer
from vcjax.tasks.predictions import Prediction

Batch = dict[str, Any]
"""Arrays whose first axis indexes examples. A new shape triggers recompilation, so pad and mask instead."""
Variables = dict[str, Any]
Scores = dict[str, Any]

_DERIVED_MODEL_ARGS = {"num_classes", "image_size", "preprocessing"}


class LossAux(NamedTuple):
    """The auxiliary output of `Task.compute_loss`.

    Attributes:
        metrics: Scalars to log, each a mean over this device's examples.
        updates: New values of the collections other than `params`, such as batch statistics or a momentum encoder.
    """

    metrics: dict[str, jax.Array]
    updates: Variables


class StepContext(NamedTuple):
    """The position of a step in training. It is identical in all processes.

    Attributes:
        progress: The fraction of all steps that are complete.
        seed: A seed for the step's host-side randomness.
    """

    progress: float
    seed: tuple[int, ...]


class ExportSpec(NamedTuple):
    """The graph that an exported model computes.

    Attributes:
        function: Maps the variables, uint8 images and, for letterboxed input, their extents to the outputs.
        output_names: The name of each output.
        classes: The class names to store in the file's metadata.
    """

    function: Callable[..., Sequence[jax.Array]]
    output_names: tuple[str, ...]
    classes: Sequence[str]


class ClassTableSpec(NamedTuple):
    """The layout of a task's table of per-class metrics.

    Attributes:
        count_header: The header of the column that counts the ground truth, such as `images`.
        columns: Maps each per-class metric to its column header.
        missing_description: Completes "N classes have ...", for classes without ground truth.
    """

    count_header: str
    columns: Mapping[str, str]
    missing_description: str


def get_scalar_metric_names(scores: Scores) -> list[str]:
    """Return the keys of `scores` whose values are fractions, and not counts or tables."""
    return [name for name, value in scores.items() if isinstance(value, float)]


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """Defines how a model is built, trained, evaluated, plotted and exported.

    `augment`, `compute_loss` and `infer` are traced, and receive one device's shard of the batch. To be independent
    of the number of devices, they use `vcjax.ops.make_example_keys` for randomness and `vcjax.ops.gather_batch` for
    any term that compares examples.

    Attributes:
        config: The run's config.
        classes: The names of the model's outputs.
        model: The Linen module.
        dtype: The compute dtype.
    """

    config: Config
    classes: Sequence[str]
    model: Any
    dtype: str = "float32"

    primary_metric: ClassVar[str]
    """The metric that selects the best epoch; higher is better."""
    curve_metrics: ClassVar[tuple[str, ...]]
    """The logged metrics that the training curves show."""
    usage_hint: ClassVar[str]
    """Completes "RUN ...", in the error for an operation that this task does not support."""
    model_type: ClassVar[type[Model]] = Classifier
    """The base class that the registered model `config.model` must have."""
    prediction_type: ClassVar[type | None] = None
    """The type that `decode_outputs` returns for each image; None if the task makes no predictions."""
    prediction_columns: ClassVar[tuple[str, ...]] = ()
    """The keys of the rows that `format_prediction` returns."""
    class_table: ClassVar[ClassTableSpec | None] = None
    """The layout of the `per_class` metrics, if there are any."""
    label_noun: ClassVar[str] = "classes"
    """What messages call the `classes`."""
    uses_boxes: ClassVar[bool] = False
    """Whether the ground truth is bounding boxes instead of image-level labels."""
    uses_identities: ClassVar[bool] = False
    """Whether the labels are identities, whose names are not comparable across datasets."""
    min_memory_image_size: ClassVar[int] = 224
    """Inference on a smaller image needs about as much memory as on this size, because of the model's heads."""

    # Construction

    @classmethod
    def from_config(cls, config: Config, classes: Sequence[str], model: Any = None) -> Self:
        """Validate `config` and construct the task.

        Args:
            config: The run's config.
            classes: The names of the model's outputs.
            model: The Linen module; by default the result of `build_model`.

        Returns:
            The task, with the compute dtype that `config.precision` selects on the current device.
        """
        cls.validate_config(config)
        model = cls.build_model(config, classes) if model is None else model
        return cls(config, classes, model, dispatch.resolve_compute_dtype(config.precision))

    @classmethod
    def validate_config(cls, config: Config) -> None:
        """Raise `VcjaxError` if this task cannot run with `config`. Reads no data and downloads nothing."""
        cls._validate_model(config)
        for key, value in config.get_non_default_values().items():
            if not is_supported_key(key, config.task):
                raise VcjaxError(f"{key}={value!r} does not apply to task={config.task!r} (model={config.model!r}).")

    @classmethod
    def _validate_model(cls, config: Config) -> None:
        if derived_args := _DERIVED_MODEL_ARGS & config.model_args.keys():
            raise VcjaxError(f"model_args.{min(derived_args)} cannot be set: it follows from the data and the config.")
        if not isinstance(create_model(config.model), cls.model_type):
            raise VcjaxError(
                f"task={config.task!r} requires a {cls.model_type.__name__.lower()}; got model={config.model!r}. "
                "Run `vcjax models` to list the models."
            )

    @classmethod
    def build_model(cls, config: Config, classes: Sequence[str], preprocessing: Preprocessing | None = None) -> Any:
        """Build the Linen module that this task trains.

        Args:
            config: Gives the model's name, attributes and input size.
            classes: The names of the model's outputs.
            preprocessing: Replaces the model's default preprocessing.

        Returns:
            The module, without variables.
        """
        cls._validate_model(config)
        model_args = config.model_args
        if issubclass(cls.model_type, Detector):  # an untrained backbone has no batch statistics to keep
            model_args = {"frozen_norm": config.pretrained} | model_args
        model = create_model(config.model, num_classes=len(classes), image_size=config.image_size, **model_args)
        return model.clone(preprocessing=preprocessing) if preprocessing else model

    @classmethod
    def derive_model_args(cls, config: Config, records: Sequence[Record]) -> dict[str, int]:
        """Return the model attributes that a new run derives from its `records`. They affect no parameter's shape."""
        return {}

    @classmethod
    def resolve_preprocessing(cls, config: Config, dataset: Dataset, preprocessing: Preprocessing) -> Preprocessing:
        """Combine the model's `preprocessing`, which has its checkpoint's normalization, with `config`'s resizing."""
        preprocessing = dataclasses.replace(
            preprocessing,
            denoise=config.data.denoise,
            crop_fraction=config.data.crop_fraction,
            keep_aspect=config.data.keep_aspect,
            pad_border=False,
        )
        is_upscaled = dataset.native_size is not None and dataset.native_size < min(preprocessing.resized_size)
        reduce_to = config.data.reduce_to or (dataset.native_size if is_upscaled else None)
        return dataclasses.replace(preprocessing, reduce_to=reduce_to)

    @classmethod
    def get_pretrained_modules(cls, config: Config, backbone_names: Iterable[str]) -> dict[str, str]:
        """Map each pretrained submodule of the built model to the one of `backbone_names` whose checkpoint it loads."""
        return {name: name for name in backbone_names}

    @classmethod
    def get_prefinetune_methods(cls, config: Config) -> list[str]:
        """Return the ids of the self-supervised tasks that train the model's backbones before this task does."""
        return []

    @classmethod
    def describe_initial_weights(cls, config: Config, sources: Mapping[str, str]) -> str | None:
        """Describe the initial weights, given each backbone's hub name or file. Returns None for random weights."""
        return sources.get("backbone")

    # Data

    @classmethod
    @abc.abstractmethod
    def prepare_labels(cls, dataset: Dataset, config: DataConfig) -> Dataset:
        """Return `dataset` with the labels that this task learns from, or raise `VcjaxError` if it has none."""

    @classmethod
    def split_dataset(cls, records: Sequence[Record], signatures: Signatures, config: DataConfig) -> Split:
        """Return the record indices of a new run's splits, or raise `VcjaxError` if a split would be unusable."""
        return split_records(records, signatures, config)

    @classmethod
    def get_output_classes(cls, dataset: Dataset, training_labels: Iterable[int]) -> list[str]:
        """Return the names of the model's outputs, given the labels that occur in the training split.

        Unless `uses_identities` is set, evaluation matches the classes of `prepare_labels` to these by name.
        """
        return list(dataset.classes)

    # Training

    @abc.abstractmethod
    def sample_batch_indices(self, records: Sequence[Record], batch_size: int, rng: np.random.Generator) -> np.ndarray:
        """Return one epoch's indices into `records`, with shape `[steps_per_epoch, batch_size]`."""

    @abc.abstractmethod
    def collate(self, examples: DecodedDataset, indices: np.ndarray, step: StepContext) -> Batch:
        """Read this process's shard of a training batch on the host. `examples` is the whole training split."""

    @abc.abstractmethod
    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        """Convert the result of `collate` to the input of `compute_loss`, on the device."""

    @abc.abstractmethod
    def compute_loss(self, variables: Variables, batch: Batch, key: jax.Array) -> tuple[jax.Array, LossAux]:
        """Return a scalar whose mean over devices is the loss of the global batch, and the auxiliary output."""

    # Inference

    @abc.abstractmethod
    def infer(self, variables: Variables, batch: Batch) -> Batch:
        """Compute per-image outputs for a batch from `make_image_batch`. Also takes `get_inference_options`."""

    def get_inference_options(self, min_score: float | None = None) -> dict[str, Any]:
        """Return the keyword arguments of `infer`. They are traced, so a new value causes no recompilation."""
        if min_score is not None:
            raise VcjaxError(f"min_score={min_score} does not apply to task={self.config.task!r}.")
        return {}

    def embed(self, variables: Variables, batch: Batch) -> Batch:
        """Compute the `embedding` that the head receives, for a linear probe. Only needed if `probe` is supported."""
        raise VcjaxError(f"probe=True does not apply to task={self.config.task!r}.")

    def decode_outputs(self, outputs: Batch) -> Sequence[Prediction]:
        """Convert the outputs of `infer`, on the host, to one `prediction_type` for each image."""
        raise self._make_unsupported_error()

    def format_prediction(self, prediction: Any) -> list[dict[str, Any]]:
        """Return the rows that `vcjax predict` writes for one image's `prediction`, without the path."""
        raise self._make_unsupported_error()

    def get_export_spec(self) -> ExportSpec:
        """Return the graph that `vcjax export` writes."""
        raise self._make_unsupported_error()

    def create_explainer(self, variables: Variables) -> Explainer:
        """Return the function that computes an image's saliency maps for `vcjax explain`."""
        raise self._make_unsupported_error()

    def _make_unsupported_error(self) -> VcjaxError:
        return VcjaxError(f"A run with task={self.config.task!r} {self.usage_hint}")

    # Evaluation

    @abc.abstractmethod
    def compute_metrics(self, outputs: Batch, examples: DecodedDataset) -> Scores:
        """Return JSON-serializable metrics, including `count`, from the outputs of `infer` for all `examples`."""

    @classmethod
    def format_metrics(cls, scores: Scores) -> list[str]:
        """Return the lines that summarize `scores`: a heading with the split, then the scalar metrics."""
        rows = [[name, f"{scores[name]:.2%}"] for name in get_scalar_metric_names(scores)]
        return [f"{scores['split']}: {scores['count']:,} images", *format_table(rows)]

    def plot_results(self, result: EvaluationResult) -> None:  # noqa: B027 (a task may have no figures)
        """Write this task's figures to `result.figures_directory`."""

    def collect_errors(self, result: EvaluationResult, count: int) -> list[ErrorCase] | None:
        """Return the `count` worst errors for the report, worst first, or None if the task defines no errors."""
        return None
