"""The config of a run: every setting that determines its result, as one typed and immutable value."""

import ast
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import pydantic
from flax import traverse_util
from pydantic import AfterValidator, Field

from vcjax.config.base import Settings
from vcjax.config.data import AugmentConfig, DataConfig
from vcjax.config.loss import LossConfig
from vcjax.config.optimizer import OptimizerConfig
from vcjax.config.task_specs import DEFAULT_TASK_ID, is_supported_key, validate_task_id
from vcjax.errors import VcjaxError, format_suggestion

PATH_KEYS = ("weights", "vit_weights", "prefinetune.data")
"""The keys whose values can be file system paths."""

_STRING_KEYS = (*PATH_KEYS, "data.group_pattern")  # never parsed as numbers or lists
_KEYWORD_VALUES = {"true": True, "false": False, "none": None, "null": None}


class RuntimeConfig(Settings):
    """Settings that do not affect the result, and therefore may change when a run resumes."""

    cache_gb: float = Field(default=20.0, ge=0)
    """The size limit of the [image and embedding caches](data.md#the-cache) on disk, in GB. With 0, a dataset that is
    not cached yet is streamed."""
    device_data_gb: float | None = Field(default=None, ge=0)
    """The size limit of the decoded images that are [kept in each device's memory](gpu.md#the-training-loop), in GB.
    The default is a quarter of an accelerator's memory, and 0 on a CPU."""
    steps_per_dispatch: int | None = Field(default=None, ge=1, le=1024)
    """The number of training steps in one call from the host. The default is up to 32 on an accelerator, and 1 on a
    CPU."""
    eval_batch_size: int | None = Field(default=None, ge=1)
    """The global batch size for evaluation and inference. The default is chosen from the input size: up to 32 per
    device on a CPU, and also from the available memory on an accelerator."""
    log_steps: int = Field(default=10, ge=1)
    """The logging interval of the training metrics, in steps."""
    checkpoint_steps: int = Field(default=500, ge=1)
    """The checkpoint interval within an epoch, in steps."""
    checkpoint_seconds: float = Field(default=30, ge=0)
    """The minimum time from one checkpoint to the next end-of-epoch checkpoint, in seconds. A new best epoch and the
    last epoch are always saved."""
    figure_images: int = Field(default=240, ge=0, le=5000)
    """The number of images in the t-SNE [figure](runs.md#figures), at most 5,000. With 0, all figures that show images
    are skipped."""


class PrefinetuneConfig(Settings):
    """Self-supervised pre-fine-tuning of a detector's backbones. A value of None is derived from the detector's run."""

    mae: bool = False
    """[Pre-fine-tune](msptf.md#pre-fine-tuning) a detector's ViT as a masked autoencoder (MAE), which is
    self-supervised, before detection training."""
    moby: bool = False
    """Pre-fine-tune a detector's main backbone with MoBY, a self-supervised contrastive method, before detection
    training."""
    data: str | None = None
    """A directory of unlabeled images for pre-fine-tuning. The default is the training split."""
    epochs: int | None = Field(default=None, ge=1)
    """The number of pre-fine-tuning epochs. The default is 50/36 times `epochs`."""
    batch_size: int | None = Field(default=None, ge=2)
    """The batch size for pre-fine-tuning. The default is four times `batch_size`."""
    image_size: int | None = Field(default=None, ge=32, le=4096)
    """The input size for pre-fine-tuning. The default is 224, or less if `image_size` is smaller."""
    learning_rate: float | None = Field(default=None, gt=0)
    """The peak learning rate for pre-fine-tuning. The default is each method's base learning rate, scaled linearly with
    the batch size."""
    queue: int | None = Field(default=None, ge=1)
    """The size of MoBY's queue of negative keys. The default is a third of the image count, at most 4,096."""

    @property
    def methods(self) -> list[Any]:
        """The task ids of the enabled stages, in the order in which they run."""
        return [method for method, is_enabled in (("mae", self.mae), ("moby", self.moby)) if is_enabled]


class Config(Settings):
    """The settings of a run. Get one from `vcjax.recipe(model)`, and modify it with `override`."""

    task: Annotated[str, AfterValidator(validate_task_id)] = DEFAULT_TASK_ID
    """The task: `classify`; `reid`, re-identification with any classification model; `detect`; or a detector's
    self-supervised stages, `mae` and `moby`. Changing it resets the settings that the new task does not support."""
    model: str
    """The model name, as listed by `vcjax models`."""
    model_args: dict[str, Any] = Field(default_factory=dict)
    """Overrides an attribute of the [model class](api.md#models), such as `cnn_branch`, or of a submodule, such as
    `backbone.drop_path`."""
    pretrained: bool = True
    """Fine-tune pretrained weights with a new head (transfer learning), instead of training from scratch."""
    weights: str | None = None
    """The pretrained weights, instead of the model's default: a timm name with its tag, or a safetensors file. For a
    detector or a `reid_NAME` model, they are the backbone's. A [run directory](commands.md#starting-from-a-run)
    initializes the whole model."""
    vit_weights: str | None = None
    """The pretrained weights of MSPTF's ViT: a timm name with its tag, or a safetensors file."""
    image_size: int = Field(default=224, ge=1, le=4096)
    """The input size (resolution) in pixels. For a detector, it is the longer side."""
    epochs: int = Field(default=100, ge=0)
    """The number of training epochs; 0 requires `probe`. An epoch has image count ÷ `batch_size` steps, rounded up, and
    its first images are repeated to fill the last batch."""
    batch_size: int = Field(default=32, ge=1)
    """The global batch size: the number of images in one optimizer update, over all devices."""
    accumulate: int = Field(default=1, ge=1)
    """The gradient accumulation steps: the number of microbatches that each batch is split into, to reduce memory
    use."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """The random seed for weight initialization, shuffling, augmentation and dropout."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The compute dtype: `float32`, `bfloat16` (mixed precision, with float32 weights), or `auto`, which selects
    bfloat16 on NVIDIA Ampere and later GPUs."""
    report: Literal["last", "best"] = "last"
    """The checkpoint for evaluation and inference: `last`, or `best`, which has the highest validation score."""
    patience: int | None = Field(default=None, ge=1)
    """Early stopping: end the run when the validation score has not improved for this many epochs. It requires a val
    and a test split. Set `report=best` to use the best epoch."""
    probe: bool = False
    """Initialize a classifier's head with a linear probe: a logistic regression on the pretrained features of up to
    4,000 training images."""
    rerank: bool = False
    """Also report re-identification metrics after k-reciprocal [re-ranking](reid.md#re-ranking)."""
    data: DataConfig = DataConfig()
    augment: AugmentConfig = AugmentConfig()
    loss: LossConfig = LossConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    prefinetune: PrefinetuneConfig = PrefinetuneConfig()
    runtime: RuntimeConfig = RuntimeConfig()

    @pydantic.model_validator(mode="after")
    def _validate_epochs(self) -> "Config":
        if not self.epochs and (not self.probe or self.report == "best"):
            raise VcjaxError(
                "epochs=0 requires probe=true and report='last'; "
                f"got probe={str(self.probe).lower()}, report={self.report!r}."
            )
        return self

    @property
    def microbatch_size(self) -> int:
        """The global microbatch size: `batch_size` divided by the gradient accumulation steps, `accumulate`."""
        return self.batch_size // self.accumulate

    @property
    def duration_description(self) -> str:
        """A description of the training length, such as "a linear probe and 3 epochs"."""
        epochs = "1 epoch" if self.epochs == 1 else f"{self.epochs} epochs"
        if not self.probe:
            return epochs
        return f"a linear probe and {epochs}" if self.epochs else "a linear probe only"

    def override(self, changes: Mapping[str, Any]) -> "Config":
        """Return a copy with some values replaced.

        Changing `task` resets the keys that the new task does not support, such as a recipe's `probe`, unless `changes`
        sets them.

        Args:
            changes: The new values by dotted key, such as `{"optimizer.learning_rate": 3e-4}`. A string is parsed as on
                the command line.

        Returns:
            The validated config.

        Raises:
            VcjaxError: If a key is unknown or a value is invalid.
        """
        values = self._to_flat_dict()
        if (task := str(changes.get("task", self.task))) != self.task:
            values |= {key: value for key, value in self._get_defaults().items() if not is_supported_key(key, task)}
        for key, value in changes.items():
            _validate_key(key, values)
            values[key] = _parse_value(key, value) if isinstance(value, str) else value
        try:
            return Config.model_validate(traverse_util.unflatten_dict(values, sep="."))
        except pydantic.ValidationError as error:
            details = error.errors()[0]
            key = ".".join(name for name in details["loc"] if isinstance(name, str))
            reason = details["msg"].removeprefix("Value error, ")
            raise VcjaxError(f"{key} cannot be {values.get(key)!r}: {reason}.") from None

    def format_differences(self, other: "Config") -> list[str]:
        """Describe how a requested config differs from this stored one, ignoring the `runtime` group.

        Args:
            other: The requested config.

        Returns:
            One description for each key that differs, such as "epochs (stored 4, requested 5)", sorted by key.
        """
        stored, requested = self._to_flat_dict(), other._to_flat_dict()
        return [
            f"{key} (stored {stored.get(key, 'unset')}, requested {requested.get(key, 'unset')})"
            for key in sorted(stored | requested)
            if not key.startswith("runtime.") and stored.get(key) != requested.get(key)
        ]

    def get_non_default_values(self) -> dict[str, Any]:
        """Return the values that differ from the defaults, by dotted key."""
        defaults = self._get_defaults()
        return {key: value for key, value in self._to_flat_dict().items() if value != defaults.get(key)}

    def _get_defaults(self) -> dict[str, Any]:
        return Config(model=self.model)._to_flat_dict()

    def _to_flat_dict(self) -> dict[str, Any]:
        return traverse_util.flatten_dict(self.model_dump(mode="json"), sep=".")


def _validate_key(key: str, values: Mapping[str, Any]) -> None:
    """Raise `VcjaxError` unless the dotted `key` can be set in the flat config `values`."""
    if key not in values and not key.startswith("model_args."):
        raise VcjaxError(
            f"There is no config key {key!r}. {format_suggestion(key, values)} Model attributes go under model_args."
        )
    for other_key in values:
        if other_key.startswith(f"{key}.") or key.startswith(f"{other_key}."):
            raise VcjaxError(f"{key} and {other_key} cannot both be set, because one contains the other.")


def _parse_value(key: str, text: str) -> Any:
    """Parse the command-line value of `key`. Text that is not a Python literal stays a string."""
    if text.lower() in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text.lower()]
    if key == "data.classes" and not re.match(r"""[\[(]\s*['"]""", text):  # class names may be unquoted
        return [name.strip() for name in text.strip("[]").split(",")]
    if key in _STRING_KEYS:
        return text
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
