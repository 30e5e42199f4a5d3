"""Base classes of all models and of detectors."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax.models.detection_types import Detections, SampledOutputs, Targets
from vcjax.preprocessing import Preprocessing

Features = dict[str, jax.Array]
"""Intermediate outputs by name, in the order in which the model computes them."""
VariablePath = tuple[str, ...]
"""The keys that lead to one array in a model's variables, starting with the collection."""
PERTURBATIONS = "probes"
"""A variable collection that is never stored. Each array in it is added to the feature of the same name, so the
gradient with respect to the array is the gradient with respect to the feature."""

_DETECTOR_FIELDS = ("frozen_norm", "proposals", "head_width", "min_score", "max_detections")


class ClassAxis(NamedTuple):
    """Layout of the last axis of a variable whose shape depends on `num_classes`.

    Attributes:
        outputs_per_class: Number of consecutive entries that belong to one class.
        has_background: Whether entries for the background follow those of the last class.
    """

    outputs_per_class: int = 1
    has_background: bool = False


class Model(nn.Module):
    """Base class of all models. The input is normalized float images of shape `[batch, height, width, 3]`.

    A model computes in the dtype of its input, so bfloat16 images select mixed precision. In training it uses one RNG
    stream, `dropout`, and stores any running statistics in the `batch_stats` collection.

    Attributes:
        num_classes: Number of output classes.
        preprocessing: The resizing and normalization that convert an image to this model's input.
    """

    num_classes: int = 1000
    preprocessing: Preprocessing = Preprocessing()

    backbones: ClassVar[tuple[str, ...]] = ()
    """Names of the fields that hold classifiers, each of which is initialized from a separate checkpoint."""

    @nn.nowrap
    def get_class_axis(self, path: VariablePath) -> ClassAxis | None:
        """Return how the shape of a variable depends on `num_classes`.

        Args:
            path: Path of one of this model's variables.

        Returns:
            The layout of the variable's last axis, or None if its shape does not depend on `num_classes`.
        """
        return None

    @nn.nowrap
    def _validate_images(self, images: jax.Array) -> jax.Array:
        images = jnp.asarray(images)
        if images.ndim != 4 or images.shape[-1] != 3 or not jnp.issubdtype(images.dtype, jnp.floating):
            raise ValueError(
                "images must be normalized float images of shape [batch, height, width, 3]; "
                f"got {images.dtype} of shape {list(images.shape)}."
            )
        return images

    @nn.nowrap
    def _record_feature(self, features: Features, name: str, x: jax.Array) -> jax.Array:
        """Store `x`, plus any perturbation, in `features`. The caller must continue from the returned array."""
        if self.has_variable(PERTURBATIONS, name):
            x = x + self.get_variable(PERTURBATIONS, name)
        features[name] = x
        return x


class Detector(Model):
    """Base class of object detectors: the interface that training, inference, export and Grad-CAM use.

    An image that is smaller than the batch is aligned with the top left corner. The `sizes` argument of each method
    then gives the `[batch, 2]` (height, width) of the images without padding.

    A subclass implements the four methods below and declares these fields. They are not inherited, because inherited
    fields would come first in the subclass's positional arguments.

    Attributes:
        frozen_norm: Whether the backbone's BatchNorm layers use their running statistics in training too.
        proposals: Number of candidate boxes per image in inference.
        head_width: Hidden size of the detection head.
        min_score: Score that a detection must exceed.
        max_detections: Maximum number of detections per image.
    """

    if TYPE_CHECKING:
        frozen_norm: bool = True
        proposals: int = 0
        head_width: int = 0
        min_score: float = 0
        max_detections: int = 0

    @classmethod
    def __init_subclass__(cls, kw_only: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(kw_only=kw_only, **kwargs)
        field_names = {field.name for field in dataclasses.fields(cls)}
        if missing := [name for name in _DETECTOR_FIELDS if name not in field_names]:
            raise TypeError(f"Detector subclass {cls.__name__} must declare the fields {missing}.")

    def __call__(self, images: jax.Array, sizes: jax.Array | None = None, *, train: bool = False) -> Detections:
        """Detect objects.

        Args:
            images: `[batch, height, width, 3]` normalized images.
            sizes: `[batch, 2]` image sizes without padding. By default there is no padding.
            train: Whether the backbone runs in training mode. Training itself uses `sampled`.

        Returns:
            The detections, padded to `max_detections` per image.
        """
        raise NotImplementedError

    def features(self, images: jax.Array, sizes: jax.Array | None = None, *, train: bool = False) -> Features:
        """Compute the named feature maps.

        Args:
            images: `[batch, height, width, 3]` normalized images.
            sizes: `[batch, 2]` image sizes without padding. By default there is no padding.
            train: Whether the backbone runs in training mode.

        Returns:
            Feature maps by name, including the pyramid levels `p2` to `p5` (strides 4 to 32).
        """
        raise NotImplementedError

    def classify_boxes(
        self, images: jax.Array, boxes: jax.Array, sizes: jax.Array | None = None
    ) -> tuple[jax.Array, Features]:
        """Classify the given boxes without refining them.

        Args:
            images: `[batch, height, width, 3]` normalized images.
            boxes: `[batch, boxes, 4]` boxes in input pixels.
            sizes: `[batch, 2]` image sizes without padding. By default there is no padding.

        Returns:
            The class logits of each box, and the result of `features`.
        """
        raise NotImplementedError

    def sampled(self, images: jax.Array, targets: Targets, sizes: jax.Array | None = None) -> list[SampledOutputs]:
        """Run the forward pass of a training step.

        Args:
            images: `[batch, height, width, 3]` normalized images.
            targets: The ground-truth objects.
            sizes: `[batch, 2]` image sizes without padding. By default there is no padding.

        Returns:
            The predictions and targets of each stage, which are the input of `losses.detection_losses`.
        """
        raise NotImplementedError


def check_min_size(images: jax.Array, min_size: int) -> None:
    """Check that images are large enough for a model.

    Args:
        images: `[batch, height, width, channels]` images.
        min_size: Minimum height and width, in pixels.

    Raises:
        ValueError: If the height or the width is less than `min_size`.
    """
    height, width = images.shape[1:3]
    if min(height, width) < min_size:
        raise ValueError(f"images must be at least {min_size} pixels on each side; got {height}x{width}.")
