"""The figures of a detection run."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from vcjax.data.decode import decode_image
from vcjax.data.records import Record
from vcjax.metrics.detection import compute_precision_recall_curves, count_detection_errors
from vcjax.tasks.detection.explain import GradCamRenderer
from vcjax.tasks.detection.outputs import extract_detections, format_detections
from vcjax.tasks.evaluation_result import ErrorCase, EvaluationResult, log_figure_error
from vcjax.tasks.predictions import Detections
from vcjax.visualization import boxes

_MAX_SHOWN_IMAGES = 8
_MAX_GRAD_CAM_IMAGES = 4


def plot_results(result: EvaluationResult) -> None:
    """Write the precision-recall curves and, unless `figure_images` is 0, box overlays and Grad-CAM."""
    records, detections = result.examples.records, extract_detections(result.outputs)
    with log_figure_error("precision_recall.png"):
        _plot_precision_recall(result, detections)
    image_count = min(result.config.runtime.figure_images, _MAX_SHOWN_IMAGES)
    indices = np.random.default_rng(0).permutation(len(records))[:image_count].tolist()
    if not indices:
        return
    boxes.draw_image_pairs(
        [_draw_ground_truth_and_detections(records[index], detections[index], result.classes) for index in indices],
        [records[index].name for index in indices],
        f"Ground truth (top) and detections (bottom) of {result.caption}",
        result.figures_directory / "detections.png",
    )
    if indices := [index for index in indices if len(detections[index].scores)]:
        _plot_grad_cam(result, detections, indices[:_MAX_GRAD_CAM_IMAGES])


def collect_errors(result: EvaluationResult, count: int) -> list[ErrorCase]:
    """Return up to `count` images with the most false negatives and false positives, in descending order."""
    records, detections = result.examples.records, extract_detections(result.outputs)
    error_counts = np.array(
        [
            count_detection_errors(image_detections, record.boxes, boxes.DISPLAY_SCORE_THRESHOLD)
            for image_detections, record in zip(detections, records, strict=True)
        ]
    )
    errors = []
    for index in np.argsort(-error_counts.sum(1), kind="stable")[: min(count, _MAX_SHOWN_IMAGES)]:
        missed_count, false_count = error_counts[index]
        if missed_count or false_count:
            overlays = _draw_ground_truth_and_detections(records[index], detections[index], result.classes)
            images = dict(zip(("ground truth", "detections"), overlays, strict=True))
            errors.append(ErrorCase(records[index].name, f"{missed_count} missed, {false_count} false", images))
    return errors


def _plot_precision_recall(result: EvaluationResult, detections: Sequence[Detections]) -> None:
    classes, per_class = result.classes, result.scores["per_class"]
    curves = compute_precision_recall_curves(detections, [record.boxes for record in result.examples.records])
    labels_by_frequency = sorted(curves, key=lambda label: -per_class[classes[label]]["count"])
    boxes.draw_precision_recall(
        {classes[label]: curves[label] for label in labels_by_frequency},
        f"{result.caption}, at an IoU of 0.5",
        result.figures_directory / "precision_recall.png",
    )


def _draw_ground_truth_and_detections(
    record: Record, detections: Detections, classes: Sequence[str]
) -> tuple[Image.Image, Image.Image]:
    image = decode_image(record.name, record.image_source)
    rows = [row for row in format_detections(detections, classes) if row["score"] >= boxes.DISPLAY_SCORE_THRESHOLD]
    ground_truth_rows = boxes.get_ground_truth_rows(record, classes)
    return boxes.draw_box_preview(image, ground_truth_rows, classes), boxes.draw_box_preview(image, rows, classes)


def _plot_grad_cam(result: EvaluationResult, detections: Sequence[Detections], indices: Sequence[int]) -> None:
    """Write the Grad-CAM of the most confident detection in each of the images at `indices`."""
    examples, classes = result.examples, result.classes
    render_grad_cam = GradCamRenderer(result.model, result.variables, classes)
    pairs = []
    for index in indices:
        record, top_row = examples.records[index], format_detections(detections[index], classes)[0]
        image = decode_image(record.name, record.image_source)
        heatmap = render_grad_cam(image, examples.read_batch(np.array([index])), top_row)
        pairs.append((boxes.draw_box_preview(image, [top_row], classes), heatmap))
    names = [examples.records[index].name for index in indices]
    boxes.draw_image_pairs(pairs, names, f"Grad-CAM of {result.caption}", result.figures_directory / "grad_cam.png")
