"""The figures of a classification run."""

import functools
from typing import Any

import jax
import numpy as np
from PIL import Image

from vcjax.console import show_progress
from vcjax.data.augment.images import evaluation_view, resize_and_center_crop
from vcjax.data.dataset import DecodedDataset
from vcjax.data.decode import decode_image
from vcjax.models import Classifier
from vcjax.models.saliency import grad_cam
from vcjax.models.variables import Variables
from vcjax.ops import dispatch
from vcjax.tasks.evaluation_result import ErrorCase, EvaluationResult, log_figure_error
from vcjax.visualization import charts, interpretability
from vcjax.visualization.tiles import make_thumbnail

_MAX_SHOWN_IMAGES = 12
_SHOWN_LAYER_COUNT = 4


def plot_results(result: EvaluationResult) -> None:
    """Write the confusion matrix and the per-class metrics and, unless `figure_images` is 0, the feature figures."""
    directory = result.figures_directory
    with log_figure_error("confusion.png"):
        charts.draw_confusion_matrix(
            result.scores["confusion"], result.classes, result.caption, directory / "confusion.png"
        )
    with log_figure_error("per_class.png"):
        charts.draw_per_class_metrics(result.scores["per_class"], result.caption, directory / "per_class.png")
    if image_count := result.config.runtime.figure_images:
        _plot_features(result, result.examples.sample_round_robin(image_count))


def collect_errors(result: EvaluationResult, count: int) -> list[ErrorCase]:
    """Return the `count` misclassified images with the highest confidence, in descending order."""
    records, classes = result.examples.records, result.classes
    predicted_labels, scores = result.outputs["ranked"][:, 0], result.outputs["score"]
    misclassified = np.flatnonzero(predicted_labels != [record.label for record in records])
    errors = []
    for index in misclassified[np.argsort(-scores[misclassified], kind="stable")[:count]]:
        record = records[index]
        description = f"{classes[record.label]}, predicted as {classes[predicted_labels[index]]} ({scores[index]:.0%})"
        thumbnail = make_thumbnail(decode_image(record.name, record.image_source))
        errors.append(ErrorCase(record.name, description, {"": Image.fromarray(thumbnail)}))
    return errors


def _compute_figure_data(model: Classifier, variables: Variables, pixels: jax.Array) -> dict[str, Any]:
    """Compute one batch's data for the figures. Layers are in lists, because `jit` sorts the keys of a dict."""
    images = evaluation_view(pixels, model.preprocessing)
    features: Any = model.apply(variables, images, method="features")
    names = model.map_names(features)
    indices = sorted({round(index) for index in np.linspace(0, len(names) - 1, _SHOWN_LAYER_COUNT)})
    maps = [{names[index]: model.as_map(features[names[index]], model.preprocessing.size)} for index in indices]
    return {
        "crops": resize_and_center_crop(pixels, model.preprocessing).astype(np.uint8),
        "predicted_labels": features["logits"].argmax(-1),
        "heatmaps": grad_cam(model, variables, images),
        "feature_maps": jax.tree.map(lambda x: x[:1], maps),
        "vectors": [*jax.tree.map(lambda x: x.mean((1, 2)), maps[:-1]), {"embedding": features["embedding"]}],
    }


def _concatenate_batches(batches: list[Any], count: int) -> Any:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:count], *batches)


def _collect_figure_data(result: EvaluationResult, examples: DecodedDataset) -> tuple[Any, dict[str, np.ndarray]]:
    """Return the figure data of the first few `examples`, and the feature vectors of all of them by layer."""
    compute = dispatch.jit(functools.partial(_compute_figure_data, result.model))
    count, variables = len(examples), jax.device_put(result.variables)
    batch_size = min(_MAX_SHOWN_IMAGES, count, result.config.microbatch_size)
    shown_batches, vector_batches = [], []
    with show_progress("Drawing figures", count) as progress_bar:
        for start in range(0, count, batch_size):
            pixels = examples.read_images(np.arange(start, start + batch_size) % count)
            outputs = jax.device_get(compute(variables, pixels))
            vector_batches.append(outputs.pop("vectors"))
            if start < _MAX_SHOWN_IMAGES:
                shown_batches.append(outputs)
            progress_bar.advance(min(batch_size, count - start))
    vectors = {name: x for layer in _concatenate_batches(vector_batches, count) for name, x in layer.items()}
    return _concatenate_batches(shown_batches, min(count, _MAX_SHOWN_IMAGES)), vectors


def _plot_features(result: EvaluationResult, examples: DecodedDataset) -> None:
    """Write the Grad-CAM, feature map and t-SNE figures of `examples`."""
    classes, caption, directory = result.classes, result.caption, result.figures_directory
    shown, vectors = _collect_figure_data(result, examples)
    labels = np.array([record.label for record in examples.records])
    with log_figure_error("grad_cam.png"):
        interpretability.draw_grad_cam(
            shown["crops"],
            shown["heatmaps"],
            [classes[label] for label in labels],
            [classes[label] for label in shown["predicted_labels"]],
            f"Grad-CAM of {caption}",
            directory / "grad_cam.png",
        )
    with log_figure_error("feature_maps.png"):
        feature_maps = {name: x[0] for layer in shown["feature_maps"] for name, x in layer.items()}
        interpretability.draw_feature_maps(
            shown["crops"][0], feature_maps, f"Feature maps of {caption}", directory / "feature_maps.png"
        )
    interpretability.draw_tsne(vectors, labels, classes, f"t-SNE of {caption}", directory / "tsne.png")
