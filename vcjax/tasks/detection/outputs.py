"""Converting a detector's padded outputs to per-image detections and rows."""

from collections.abc import Sequence
from typing import Any

from vcjax.data.records import BOX_COLUMNS
from vcjax.tasks.base import Batch
from vcjax.tasks.predictions import Detections


def extract_detections(outputs: Batch) -> list[Detections]:
    """Return each image's valid detections, from the host outputs of `DetectionTask.infer`."""
    images = zip(outputs["boxes"], outputs["labels"], outputs["scores"], outputs["valid"], strict=True)
    return [Detections(boxes[valid], labels[valid], scores[valid]) for boxes, labels, scores, valid in images]


def format_detections(detections: Detections, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Return a dict with the class name, the score and the box coordinates for each of one image's `detections`."""
    fields = zip(detections.boxes.tolist(), detections.labels.tolist(), detections.scores.tolist(), strict=True)
    return [
        {"label": classes[label], "score": score, **dict(zip(BOX_COLUMNS, box, strict=True))}
        for box, label, score in fields
    ]
