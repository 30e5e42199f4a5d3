"""Grad-CAM and attention maps of a classifier, for `vcjax explain`."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from PIL import Image

from vcjax.data.augment.images import evaluation_view, resize_and_center_crop
from vcjax.data.decode import resize
from vcjax.models.attention_maps import attention_maps
from vcjax.models.saliency import grad_cam
from vcjax.ops import dispatch
from vcjax.tasks.base import Variables
from vcjax.tasks.evaluation_result import Explanation
from vcjax.visualization.boxes import overlay_heatmap
from vcjax.visualization.interpretability import format_grad_cam_caption, outline_patches

_PANEL_SIZE = 448


class ClassifierExplainer:
    """Computes the saliency maps of one image at a time, for the class with the highest logit."""

    def __init__(self, model: Any, variables: Variables, classes: Sequence[str] | None) -> None:
        """Initialize the explainer.

        Args:
            model: The classifier.
            variables: Its variables.
            classes: The class names, or None to report no label. A re-identification model's Grad-CAM is that of
                the most similar training identity, whose name is meaningless for a new image.
        """
        self._model, self._classes = model, classes
        self._variables = jax.device_put(variables)
        self._compute_maps = dispatch.jit(functools.partial(_compute_maps, model))

    def __call__(self, image: Image.Image) -> Explanation:
        pixels = resize(image, self._model.preprocessing)[None]
        outputs = jax.device_get(self._compute_maps(self._variables, pixels))
        outputs = {name: values[0] for name, values in outputs.items()}
        label = int(outputs["scores"].argmax())
        prediction = {"label": self._classes[label], "score": float(outputs["scores"][label])} if self._classes else {}

        crop = Image.fromarray(outputs["crop"])
        scale = _PANEL_SIZE / max(crop.size)
        crop = crop.resize((round(scale * crop.width), round(scale * crop.height)), Image.Resampling.BICUBIC)
        panels = [
            ("model input", crop),
            (format_grad_cam_caption(prediction), overlay_heatmap(crop, outputs["heatmap"])),
        ]
        if "attention" in outputs:
            panels.append(("attention", overlay_heatmap(crop, outputs["attention"])))
        if "picks" in outputs:
            rows, columns = np.divmod(outputs["picks"], outputs["attention"].shape[1])
            panels.append(("selected patches", outline_patches(crop, rows, columns, scale * self._model.patch_size)))
        return Explanation(prediction, panels)


def _compute_maps(model: Any, variables: Variables, pixels: jax.Array) -> dict[str, Any]:
    images = evaluation_view(pixels, model.preprocessing)
    return {
        "crop": resize_and_center_crop(pixels, model.preprocessing).astype(np.uint8),
        "scores": jax.nn.softmax(model.apply(variables, images)),
        "heatmap": grad_cam(model, variables, images),
        **attention_maps(model, variables, images),
    }
