"""Settings for splitting, resizing and augmenting a dataset."""

import math
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat

from vcjax.config.base import Settings


def _validate_fractions(fractions: tuple[float, float, float]) -> tuple[float, float, float]:
    if not math.isclose(sum(fractions), 1) or fractions[0] in (0, 1):
        raise ValueError("the train, val and test fractions must add up to 1, and train must be above 0 and below 1")
    return fractions


def _validate_regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


_Fractions = Annotated[tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat], AfterValidator(_validate_fractions)]


class DataConfig(Settings):
    """Label selection, sampling, splitting and preprocessing."""

    labels: Literal["own", "body_types"] = "own"
    """The label map: `own` keeps the dataset's classes, and `body_types` maps class names such as `BMW X5 SUV 2007` to
    [five car body types](dsicbam.md#implementation-choices). Unmapped images are excluded, also by `vcjax eval`."""
    classes: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The object classes that a detector is trained on, such as `car,bus`. The default is all classes, or four for
    RDD2022."""
    balance: float = Field(default=0.0, ge=0, le=1)
    """Class-balanced sampling for imbalanced data: 0 disables it, 0.5 samples a class in proportion to the square root
    of its image count, and 1 samples all classes equally often. Detection uses each image's rarest class."""
    per_class: int | None = Field(default=None, ge=2)
    """The maximum number of images per class, subsampled at random over all splits."""
    images_per_identity: int | None = Field(default=None, ge=2)
    """K, the number of images per identity in re-identification's [P x K batches](reid.md#batches). The default is 4,
    or fewer if the dataset has fewer."""
    split: Literal["official", "random"] = "official"
    """The [train, validation and test split](data.md#splits): `official` keeps the dataset's split if it has one, and
    `random` creates a new one."""
    fractions: _Fractions = (0.6, 0.2, 0.2)
    """The train, validation and test fractions of a random split."""
    split_seed: int = Field(default=0, ge=0)
    """The random seed for splitting and for `data.per_class`."""
    group_pattern: Annotated[str, AfterValidator(_validate_regex)] | None = None
    """A regular expression that extracts a group, such as a vehicle or a video, from each image's name. A random split
    keeps each group in one split, which prevents data leakage."""
    crop_fraction: float = Field(default=0.875, ge=0.25, le=1)
    """The crop size as a fraction of each side of the resized image."""
    keep_aspect: bool = False
    """Preserve the aspect ratio by cropping the long side, instead of stretching the image."""
    reduce_to: int | None = Field(default=None, ge=1, le=4096)
    """Downsample images to this side length before upsampling them to the input size. A dataset of small square images,
    such as CIFAR-10, implies its image size, which then also applies at inference."""
    denoise: bool = False
    """Apply [non-local means denoising](data.md#denoising), both in training and at inference."""


class AugmentConfig(Settings):
    """Data augmentation during training."""

    random_crop: bool = True
    """Use a random crop instead of a center crop. Detection crops half of the images, to between 60% and 100% of each
    side."""
    pad: float = Field(default=0.0, ge=0, le=0.5)
    """Random translation: pad each edge with black by this fraction of the side, and then crop to the input size at a
    random offset."""
    flip: float = Field(default=0.5, ge=0, le=1)
    """The probability of a horizontal flip."""
    rotation: float = Field(default=0.0, ge=0, le=180)
    """The maximum angle of a random rotation in either direction, in degrees. The corners are filled with black."""
    grayscale: float = Field(default=0.0, ge=0, le=1)
    """The probability of converting an image to grayscale."""
    posterize: float = Field(default=0.0, ge=0, le=1)
    """The probability of posterizing an image to 4 bits per channel."""
    brightness: float = Field(default=0.0, ge=0, le=1)
    """Brightness jitter: pixels are multiplied by a random factor from `1 - brightness` to `1 + brightness`."""
    erase: float = Field(default=0.0, ge=0, le=1)
    """The probability of random erasing, which fills a rectangle of 2% to 40% of the image with the mean color."""
    mixup: float = Field(default=0.0, ge=0, le=1)
    """The probability of mixup, which blends two images and their labels with a Beta(0.8, 0.8) weight. Classification
    only."""
    cutmix: float = Field(default=0.0, ge=0, le=1)
    """The probability of CutMix, which pastes in a rectangle of another image. Classification only."""
    scales: tuple[Annotated[float, Field(gt=0, le=2)], ...] = Field(default=(1.0,), min_length=1, max_length=8)
    """Multi-scale training for detection: each step multiplies the input size by one of these factors, chosen at
    random. Each factor requires one compilation."""
