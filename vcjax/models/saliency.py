"""Grad-CAM (Selvaraju et al., 2017) for classifiers and detectors."""

import collections
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp

from vcjax.errors import VcjaxError, format_suggestion
from vcjax.models.base import PERTURBATIONS, Detector, Features
from vcjax.models.classifier import Classifier
from vcjax.models.variables import Variables
from vcjax.ops.precision import upcast

_ROI_SAMPLES_PER_SIDE = 14  # RoIAlign has 7 bins per side, with 2 samples each.
_POOLED_LEVELS = ("p2", "p3", "p4", "p5")  # Boxes are not pooled from coarser levels, so their gradient is zero.
_HEATMAP_STRIDE = 4


def grad_cam(
    model: Classifier,
    variables: Variables,
    images: jax.Array,
    labels: jax.Array | None = None,
    layer: str | None = None,
) -> jax.Array:
    """Compute a heatmap of the image regions that increase a class's logit.

    Args:
        model: A classifier.
        variables: Its variables.
        images: `[batch, height, width, 3]` normalized images.
        labels: `[batch]` indices of the classes to explain. Defaults to the predicted classes.
        layer: Name of the feature to explain. Defaults to the last one that `model.map_names` lists.

    Returns:
        `[batch, rows, columns]` heatmaps from 0 to 1, at the resolution of `layer`.

    Raises:
        VcjaxError: If `layer` is not a feature map of the model.
    """

    def compute_features(perturbations: Features) -> Any:
        return model.apply({**variables, PERTURBATIONS: perturbations}, images, method="features")

    # JAX sorts the keys of a plain dict, and `map_names` depends on their order.
    feature_shapes = jax.eval_shape(lambda: collections.OrderedDict(compute_features({})))
    map_names = model.map_names(feature_shapes)
    name = layer or map_names[-1]
    _check_layer(name, map_names)

    def sum_class_logits(perturbation: jax.Array) -> tuple[jax.Array, jax.Array]:
        features = compute_features({name: perturbation})
        logits = features["logits"]
        class_indices = logits.argmax(-1) if labels is None else jnp.asarray(labels)
        return jnp.take_along_axis(logits, class_indices[:, None], axis=-1).sum(), features[name]

    gradient, activation = jax.grad(sum_class_logits, has_aux=True)(jnp.zeros_like(feature_shapes[name]))
    image_size = images.shape[1], images.shape[2]
    gradient = model.as_map(upcast(gradient), image_size)
    activation = model.as_map(upcast(activation), image_size)
    channel_weights = gradient.mean((1, 2), keepdims=True)
    return _normalize_by_max(jax.nn.relu((channel_weights * activation).sum(-1)))


def detection_grad_cam(
    model: Detector,
    variables: Variables,
    images: jax.Array,
    boxes: jax.Array,
    labels: jax.Array,
    sizes: jax.Array | None = None,
    layer: str | None = None,
) -> jax.Array:
    """Compute a heatmap of the image regions that increase the class logit of one detection per image.

    Activations are weighted by the gradient at the same pixel, as in HiResCAM (Draelos and Carin, 2020). The spatial
    mean of the gradient would also highlight other objects and the background, which the detection does not depend on.

    Args:
        model: A detector.
        variables: Its variables.
        images: `[batch, height, width, 3]` normalized images.
        boxes: `[batch, 4]` boxes, one per image.
        labels: `[batch]` class indices of the boxes.
        sizes: `[batch, 2]` (height, width) of the images without padding. By default there is no padding.
        layer: Name of the feature to explain. Defaults to the pyramid level that the box is pooled from.

    Returns:
        `[batch, rows, columns]` heatmaps from 0 to 1, at stride 4.

    Raises:
        VcjaxError: If `layer` is not a feature map of the model.
    """

    def sum_class_logits(perturbations: Features) -> tuple[jax.Array, Features]:
        perturbed_variables = {**variables, PERTURBATIONS: perturbations}
        outputs: Any = model.apply(
            perturbed_variables, images, jnp.asarray(boxes)[:, None], sizes, method="classify_boxes"
        )
        logits, features = outputs
        return jnp.take_along_axis(logits[:, 0], jnp.asarray(labels)[:, None], axis=-1).sum(), features

    _, feature_shapes = jax.eval_shape(sum_class_logits, {})
    if layer:
        _check_layer(layer, feature_shapes)
    names = (layer,) if layer else _POOLED_LEVELS
    perturbations = {name: jnp.zeros_like(feature_shapes[name]) for name in names}
    gradients, activations = jax.grad(sum_class_logits, has_aux=True)(perturbations)

    level_heatmaps = [jax.nn.relu((upcast(gradients[name]) * upcast(activations[name])).sum(-1)) for name in names]
    padded_shape = feature_shapes["p2"].shape[:3]
    heatmaps = jnp.stack([jax.image.resize(heatmap, padded_shape, "linear") for heatmap in level_heatmaps]).sum(0)
    rows, columns = (-(-side // _HEATMAP_STRIDE) for side in images.shape[1:3])
    heatmaps = jax.vmap(_smooth_sampling_grid)(heatmaps[:, :rows, :columns], jnp.asarray(boxes) / _HEATMAP_STRIDE)
    return _normalize_by_max(heatmaps)


def _check_layer(layer: str, map_names: Collection[str]) -> None:
    if layer not in map_names:
        raise VcjaxError(f"layer={layer!r} is not a feature map of the model. {format_suggestion(layer, map_names)}")


def _smooth_sampling_grid(heatmap: jax.Array, box: jax.Array) -> jax.Array:
    """Blur `heatmap` by half the spacing of RoIAlign's samples, which would appear as stripes in a large `box`."""

    def make_gaussian_filter(length: int, box_side: jax.Array) -> jax.Array:
        distances = jnp.arange(length)[:, None] - jnp.arange(length)
        sample_spacing = jnp.maximum(box_side / _ROI_SAMPLES_PER_SIDE, 1)
        return jax.nn.softmax(-2 * (distances / sample_spacing) ** 2)

    heatmap = make_gaussian_filter(heatmap.shape[0], box[3] - box[1]) @ heatmap
    return heatmap @ make_gaussian_filter(heatmap.shape[1], box[2] - box[0]).T


def _normalize_by_max(heatmaps: jax.Array) -> jax.Array:
    return heatmaps / jnp.maximum(heatmaps.max((1, 2), keepdims=True), jnp.finfo(heatmaps.dtype).tiny)
