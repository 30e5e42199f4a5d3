"""Inference on images that are in memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from vcjax.data.dataset import DecodedDataset
from vcjax.data.decode import make_image_batch, resize, to_rgb_image
from vcjax.errors import VcjaxError
from vcjax.inference.batched import BatchedInference, get_eval_batch_size
from vcjax.inference.memory import translate_inference_oom
from vcjax.ops.devices import Devices
from vcjax.tasks.base import Batch, Scores, Task, Variables

Images = np.ndarray | Sequence[np.ndarray | Image.Image]


class Predictor:
    """A compiled model with its variables on the devices. Create one with `Run.create_predictor`.

    Attributes:
        classes: The class names, indexed by a prediction's label.
        batch_size: The largest number of images in one forward pass.
    """

    def __init__(
        self, task: Task, variables: Variables, batch_size: int | None = None, fixed_batch_size: bool = False
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise VcjaxError(f"batch_size must be at least 1; got {batch_size}.")
        devices = Devices()
        self.classes = task.classes
        self.batch_size = batch_size or get_eval_batch_size(task, devices)
        self._task = task
        self._inference = BatchedInference(
            task.infer, devices, self.batch_size, task.get_inference_options(), fixed_batch_size
        )
        with translate_inference_oom():
            self._variables = devices.replicate(variables)

    def predict(self, images: Images, min_score: float | None = None) -> list[Any]:
        """Run the model on images. Neither their sizes nor `min_score` causes a recompilation.

        Args:
            images: A uint8 RGB array `[count, height, width, 3]`, or a sequence of `[height, width, 3]` arrays or
                PIL images, which may differ in size. They are resized and normalized as in evaluation.
            min_score: A detector's confidence threshold, from 0 to 1; by default the model's `min_score`.

        Returns:
            One result for each image, in order: a `Classification`, an `Embedding`, or `Detections` in that image's
            pixels, by descending score.

        Raises:
            VcjaxError: If `images` has another type, shape or dtype, or `min_score` is invalid for the task.
        """
        _validate_images(images)
        batches = self.iter_outputs(len(images), lambda index: to_rgb_image(images[index]), min_score)
        return [prediction for _, outputs in batches for prediction in self._task.decode_outputs(outputs)]

    def iter_outputs(
        self, count: int, load_image: Callable[[int], Image.Image | None], min_score: float | None = None
    ) -> Iterator[tuple[np.ndarray, Batch]]:
        """Run the model on images that are loaded on demand, a few batches ahead.

        Args:
            count: The number of images.
            load_image: Returns the RGB image with an index in `range(count)`, in a worker thread. If it returns None,
                that index gets the outputs of a black image.
            min_score: As for `predict`.

        Returns:
            An iterator over the indices of each batch and their outputs, as `Task.infer` defines them.
        """
        if min_score is not None and not 0 <= min_score <= 1:
            raise VcjaxError(f"min_score must be between 0 and 1; got {min_score}.")
        options, preprocessing = self._task.get_inference_options(min_score), self._task.model.preprocessing

        def load_batch(indices: np.ndarray) -> Batch:
            unique_indices, inverse = np.unique(indices, return_inverse=True)  # padding repeats indices
            pixels = np.zeros((len(unique_indices), *preprocessing.decoded_size, 3), np.uint8)
            sizes = [(1, 1)] * len(unique_indices)
            for row, index in enumerate(unique_indices.tolist()):
                if (image := load_image(index)) is not None:
                    pixels[row], sizes[row] = resize(image, preprocessing), (image.height, image.width)
            return make_image_batch(pixels[inverse], [sizes[row] for row in inverse], preprocessing)

        if not count:
            return iter(())
        return self._inference.iter_outputs(self._variables, count, load_batch, "Running the model", options=options)

    def compute_outputs(self, examples: DecodedDataset) -> tuple[Batch, Scores]:
        """Return the outputs of `Task.infer` for all of `examples`, and the metric `time`."""
        return self._inference.compute_outputs(self._variables, examples, "Scoring")


def _validate_images(images: Any) -> None:
    """Raise `VcjaxError` unless `images` is a 4-dimensional array or a sequence. `to_rgb_image` checks the items."""
    if isinstance(images, Image.Image):
        actual = "one PIL image. Pass a single image as [image]"
    elif hasattr(images, "ndim"):
        if images.ndim == 4:
            return
        actual = f"an array of shape {np.shape(images)}. Pass a single image as [image]"
    elif isinstance(images, Sequence) and not isinstance(images, str | bytes):
        return
    else:
        actual = type(images).__name__
    raise VcjaxError(f"images must be an array [count, height, width, 3] or a sequence of images; got {actual}.")
