"""Grad-CAM for individual detections."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from PIL import Image

from vcjax.data.augment.boxes import normalize_letterboxed_images
from vcjax.data.decode import make_image_batch, resize
from vcjax.data.records import BOX_COLUMNS
from vcjax.models.saliency import detection_grad_cam
from vcjax.ops import dispatch
from vcjax.tasks.base import Batch, Task, Variables
from vcjax.tasks.evaluation_result import Explanation
from vcjax.visualization.boxes import DISPLAY_SCORE_THRESHOLD, BoxRow, draw_box_preview, overlay_heatmap
from vcjax.visualization.interpretability import format_grad_cam_caption

_HEATMAP_STRIDE = 4
_MAX_EXPLAINED_DETECTIONS = 3


class GradCamRenderer:
    """Draws a detection's Grad-CAM on its image. One image at a time needs less memory than a training step."""

    def __init__(self, model: Any, variables: Variables, classes: Sequence[str]) -> None:
        self._preprocessing, self._classes = model.preprocessing, classes
        self._variables = jax.device_put(variables)
        self._compute_heatmaps = dispatch.jit(functools.partial(detection_grad_cam, model))

    def __call__(self, image: Image.Image, batch: Batch, detection: BoxRow) -> Image.Image:
        """Render one detection.

        Args:
            image: The original image.
            batch: That image alone, as `make_image_batch` returns it.
            detection: A row of `format_detections`, in the pixels of `image`.

        Returns:
            A preview of `image` with the heatmap and the box.
        """
        extents = batch["extent"]
        inputs = normalize_letterboxed_images(batch["image"], extents, self._preprocessing)
        box = np.tile(extents / batch["size"], 2)[:, ::-1] * [detection[column] for column in BOX_COLUMNS]
        label = np.array([self._classes.index(detection["label"])])
        (heatmap,) = self._compute_heatmaps(self._variables, inputs, box, label, extents)
        height, width = -(-extents[0] // _HEATMAP_STRIDE)
        overlay = overlay_heatmap(image, np.asarray(heatmap)[:height, :width])
        return draw_box_preview(overlay, [detection], self._classes)


class DetectorExplainer:
    """Detects the objects in one image at a time, and draws the Grad-CAM of the most confident ones."""

    def __init__(self, task: Task, variables: Variables) -> None:
        self._task, self._variables = task, jax.device_put(variables)
        self._infer = dispatch.jit(task.infer)
        self._render_grad_cam = GradCamRenderer(task.model, self._variables, task.classes)

    def __call__(self, image: Image.Image) -> Explanation:
        task, preprocessing = self._task, self._task.model.preprocessing
        batch = make_image_batch(resize(image, preprocessing)[None], [(image.height, image.width)], preprocessing)
        (detections,) = task.decode_outputs(jax.device_get(self._infer(self._variables, batch)))
        rows = task.format_prediction(detections)
        rows = [row for row in rows if row["score"] >= DISPLAY_SCORE_THRESHOLD] or rows[:1]
        panels = [("detections" if rows else "no detection", draw_box_preview(image, rows, task.classes))]
        for row in rows[:_MAX_EXPLAINED_DETECTIONS]:
            panels.append((format_grad_cam_caption(row), self._render_grad_cam(image, batch, row)))
        return Explanation({"label": rows[0]["label"], "score": rows[0]["score"]} if rows else {}, panels)
