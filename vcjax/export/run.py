"""Exporting a trained model as a verified ONNX file."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import vcjax
from vcjax.console import get_logger
from vcjax.data.decode import make_image_batch, resize
from vcjax.data.sources import synthetic_scenes
from vcjax.errors import VcjaxError
from vcjax.files import replace_file_atomically
from vcjax.preprocessing import Preprocessing
from vcjax.tasks.base import Task, Variables

logger = get_logger(__name__)

_VERIFICATION_IMAGE_COUNT = 3


def export_onnx(task: Task, variables: Variables, path: Path) -> dict[str, Any]:
    """Convert a model to ONNX, and write the file if onnxruntime reproduces JAX's outputs.

    Args:
        task: Defines the graph through `get_export_spec`. Its dtype must be float32.
        variables: The model's variables.
        path: The `.onnx` file to write. An existing file is replaced only if vcjax exported it.

    Returns:
        The `path`, one image's `input` shape, the names of the `outputs`, the verification's `error`, and the file's
        metadata.
    """
    spec, preprocessing = task.get_export_spec(), task.model.preprocessing
    if path.suffix.lower() != ".onnx" or not path.parent.is_dir() or path.is_dir():
        raise VcjaxError(f"The export must be a .onnx file in an existing directory; got {path}.")
    if preprocessing.denoise:
        raise VcjaxError(
            "This run has data.denoise=true. Non-local means cannot be part of an ONNX graph, and the model is "
            "inaccurate on raw images. To export, train with --config.data.denoise=false."
        )
    try:
        from vcjax.export import convert, verify
    except ImportError as error:
        raise VcjaxError(
            f'Exporting needs more packages ({error}). Install them: pip install "vcjax[export]"'
        ) from None
    if path.exists() and path.stat().st_size and not convert.is_vcjax_export(path):
        raise VcjaxError(f"The export would replace {path}, which vcjax did not write. Choose another file name.")

    logger.info("Converting the model")
    inputs, metadata = _make_verification_inputs(preprocessing), _make_metadata(task, spec.classes)
    onnx_model = convert.to_onnx(functools.partial(spec.function, variables), inputs, spec.output_names, metadata)
    if preprocessing.letterbox:
        convert.make_input_optional(onnx_model, "extent", np.array(preprocessing.decoded_size, np.int32))
    onnx_model.producer_version = vcjax.__version__

    logger.info("Checking it in onnxruntime against JAX")
    with jax.default_matmul_precision("highest"):
        # The variables are arguments, because XLA is slow to fold them as constants.
        jax_outputs = jax.device_get(jax.jit(spec.function)(variables, *inputs.values()))
    expected = dict(zip(spec.output_names, jax_outputs, strict=True))
    compute_error = verify.compute_detection_error if task.uses_boxes else verify.compute_relative_error
    with replace_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(onnx_model.SerializeToString())
        max_error = verify.verify_export(temporary_path, inputs, expected, compute_error)
    input_shape = [*preprocessing.decoded_size, 3]
    return {"path": str(path), "input": input_shape, "outputs": list(expected), "error": max_error, **metadata}


def _make_verification_inputs(preprocessing: Preprocessing) -> dict[str, np.ndarray]:
    """Return a batch of synthetic scenes with different aspect ratios, so that verification needs no user data."""
    images = []
    for index, record in enumerate(synthetic_scenes.generate_dataset().records[:_VERIFICATION_IMAGE_COUNT]):
        image = record.image_source.open()
        images.append(image.crop((0, 0, image.width * 4 // (4 + index), image.height)))
    pixels = np.stack([resize(image, preprocessing) for image in images])
    batch = make_image_batch(pixels, [(image.height, image.width) for image in images], preprocessing)
    return {name: batch[name] for name in ("image", "extent") if name in batch}


def _make_metadata(task: Task, classes: Sequence[str]) -> dict[str, str]:
    preprocessing = task.model.preprocessing
    height, width = preprocessing.decoded_size
    mode = "letterbox" if preprocessing.letterbox else "cover" if preprocessing.keep_aspect else "stretch"
    resizing = {"mode": mode, "height": height, "width": width, "interpolation": preprocessing.interpolation}
    if mode == "cover":  # the (width, height) of the graph's center crop, which determines how the offset rounds
        resizing["crop"] = (preprocessing.decoded_size if preprocessing.reduce_to else preprocessing.size)[::-1]
    return {
        "task": task.config.task,
        "model": task.config.model,
        "classes": json.dumps(classes),
        "resize": json.dumps(resizing),
    }
