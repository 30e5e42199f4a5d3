"""Settings for the optimizer and the learning rate schedule."""

from typing import Annotated, Literal

from pydantic import Field

from vcjax.config.base import Settings

_Fraction = Annotated[float, Field(ge=0, lt=1)]


class OptimizerConfig(Settings):
    """The optimizer, the learning rate schedule, layer freezing and weight averaging."""

    name: Literal["adamw", "adam", "sgd"] = "adamw"
    """The optimizer: `adamw`, `adam` or `sgd`. Each matches PyTorch's updates."""
    learning_rate: float = Field(default=1e-4, gt=0)
    """The peak learning rate."""
    weight_decay: float = Field(default=0.01, ge=0)
    """The weight decay coefficient, for the parameters that `optimizer.decay` selects."""
    decay: Literal["all", "kernels"] = "all"
    """The parameters with weight decay: `all`, or `kernels`, which excludes biases, normalization layers and position
    embeddings."""
    betas: tuple[_Fraction, _Fraction] = (0.9, 0.999)
    """The decay rates of the first and second moments in Adam and AdamW."""
    momentum: _Fraction = 0.9
    """The momentum of SGD."""
    clip_norm: float | None = Field(default=None, gt=0)
    """Gradient clipping: the maximum global L2 norm of the gradient."""
    schedule: Literal["cosine", "step", "one_cycle"] = "cosine"
    """The learning rate schedule: `cosine` decay, `step` decay, or `one_cycle`, which is PyTorch's `OneCycleLR` with a
    constant momentum."""
    warmup: _Fraction = 0.0
    """The length of the learning rate warmup, as a fraction of all steps."""
    warmup_start: _Fraction | None = None
    """The learning rate at the start of the warmup, as a fraction of the peak. The default is one warmup increment, or
    1/25 for `one_cycle`."""
    cycle_epochs: int | None = Field(default=None, ge=1)
    """The period of the cosine schedule's warm restarts, in epochs. It is adjusted to give an integer number of cycles,
    so a shorter run has one cycle."""
    final_learning_rate: float = Field(default=0.0, ge=0)
    """The learning rate at the end of each `cosine` cycle, or of `one_cycle`."""
    milestones: tuple[_Fraction, ...] = ()
    """The fractions of all steps at which the `step` schedule divides the learning rate by 10."""
    heads_first: _Fraction = 0.0
    """The fraction of a pre-fine-tuning stage's steps during which the encoder is frozen and only the heads are
    trained. The stages set it automatically."""
    layer_decay: float = Field(default=1.0, gt=0, le=1)
    """Layer-wise learning rate decay: the ratio of each layer's learning rate to that of the next layer. A layer is a
    top-level module, such as a transformer block or a detector's entire backbone."""
    frozen: int = Field(default=0, ge=0)
    """The number of frozen layers, counted from the input. Their gradients are not computed, but their BatchNorm
    statistics are still updated."""
    ema: _Fraction = 0.0
    """The per-step decay of an exponential moving average (EMA) of the weights, which evaluation and inference then
    use; 0 disables it. The effective decay is at most `step / (step + 9)`."""
