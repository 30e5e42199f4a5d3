"""The reconstruction figure of an MAE run."""

from collections.abc import Callable

import einops
import jax
import numpy as np

from vcjax.tasks.base import Batch, Variables
from vcjax.tasks.evaluation_result import EvaluationResult
from vcjax.visualization.interpretability import draw_image_rows

_MAX_SHOWN_IMAGES = 8


def plot_reconstructions(result: EvaluationResult, reconstruct: Callable[[Variables, Batch], Batch]) -> None:
    """Draw original, masked and reconstructed images, unless `figure_images` is 0.

    Args:
        result: The run's results.
        reconstruct: `MAETask.reconstruct`.
    """
    examples, preprocessing = result.examples, result.model.preprocessing
    image_count = min(result.config.runtime.figure_images, len(examples), _MAX_SHOWN_IMAGES)
    if not image_count:
        return
    indices = np.linspace(0, len(examples) - 1, image_count).astype(int)
    outputs = jax.device_get(jax.jit(reconstruct)(result.variables, examples.read_batch(indices)))
    patch_size, is_masked = result.model.encoder.patch_size, outputs["masked"][..., None]

    def assemble_images(patches: np.ndarray) -> np.ndarray:
        row_count = preprocessing.size[0] // patch_size
        images = einops.rearrange(patches, "n (h w) (i j c) -> n (h i) (w j) c", h=row_count, i=patch_size, c=3)
        return (images * preprocessing.std + preprocessing.mean).clip(0, 1)

    rows = {
        "original": assemble_images(outputs["patches"]),
        "masked": assemble_images(np.where(is_masked, np.inf, outputs["patches"])),  # clipped to white
        "reconstructed": assemble_images(np.where(is_masked, outputs["predicted"], outputs["patches"])),
    }
    draw_image_rows(rows, f"MAE of {result.caption}", result.figures_directory / "reconstructions.png")
