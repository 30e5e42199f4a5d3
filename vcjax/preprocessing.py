"""The preprocessing that converts an image to a model's input. Every model and every run stores one."""

import dataclasses
import math
from typing import Literal

Size = tuple[int, int]


def to_size(size: int | Size) -> Size:
    """Convert a size argument to a pair.

    Args:
        size: The side of a square, or (height, width).

    Returns:
        (height, width).
    """
    return (size, size) if isinstance(size, int) else (size[0], size[1])


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Image preprocessing: resize, center-crop, scale to [0, 1], subtract `mean` and divide by `std`.

    Attributes:
        size: The model's input size, (height, width).
        crop_fraction: The fraction of each side of the resized image that the crop keeps.
        keep_aspect: Whether to preserve the aspect ratio and cover the target size, as timm does, or to stretch.
        interpolation: The resampling filter.
        mean: The mean of the red, green and blue channels.
        std: The standard deviation of the red, green and blue channels.
        reduce_to: If set, the host resizes the image to a square with this side, and the device upsamples that.
        denoise: Whether to filter the image with non-local means before resizing.
        letterbox: Whether to fit the whole image into the top left of the target size, preserving its aspect ratio, and
            pad the rest with `mean`.
        pad_border: With `keep_aspect`, whether to fit the image in the target size instead of covering it, and pad both
            sides with `mean`. This is timm's `crop_mode="border"`.
    """

    size: Size = (224, 224)
    crop_fraction: float = 0.875
    keep_aspect: bool = True
    interpolation: Literal["bilinear", "bicubic"] = "bicubic"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    reduce_to: int | None = None
    denoise: bool = False
    letterbox: bool = False
    pad_border: bool = False

    @property
    def resized_size(self) -> Size:
        """The (height, width) of the resized image, before cropping."""
        height, width = self.size
        return math.floor(height / self.crop_fraction), math.floor(width / self.crop_fraction)

    @property
    def decoded_size(self) -> Size:
        """The (height, width) of the uint8 images that the host sends to the device."""
        return to_size(self.reduce_to) if self.reduce_to else self.resized_size

    def with_normalization(self, other: "Preprocessing") -> "Preprocessing":
        """Combine this resizing with another normalization.

        Args:
            other: The source of `mean` and `std`.

        Returns:
            A copy with those two fields replaced.
        """
        return dataclasses.replace(self, mean=other.mean, std=other.std)

    def compute_extent(self, image_size: Size) -> Size:
        """Compute the size of the region of `decoded_size` that an image covers after resizing.

        Args:
            image_size: The image's original (height, width).

        Returns:
            The (height, width) without letterbox padding. It is `decoded_size` unless `letterbox` is set.
        """
        if not self.letterbox:
            return self.decoded_size
        scale = min(target / side for target, side in zip(self.decoded_size, image_size, strict=True))
        return max(1, round(scale * image_size[0])), max(1, round(scale * image_size[1]))


def compute_center_offset(image_length: int, crop_length: int) -> int:
    """Compute the start of a center crop along one axis.

    Args:
        image_length: The size of the image along the axis.
        crop_length: The size of the crop along the axis.

    Returns:
        The offset in pixels, rounded half to even as in torchvision.
    """
    return round((image_length - crop_length) / 2)
