"""Verifying that an ONNX file, run in onnxruntime, reproduces the outputs of JAX."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import onnxruntime

from vcjax.errors import VcjaxError

Arrays = Mapping[str, np.ndarray]
TOLERANCE = 1e-3
_MATCHED_FRACTION = 0.9
_LOG_SEVERITY_ERROR = 3


def verify_export(
    path: Path, inputs: Arrays, expected: Arrays, compute_error: Callable[[Arrays, Arrays], float]
) -> float:
    """Run an ONNX file on a batch and on its first image alone, which also tests the dynamic batch size.

    Args:
        path: The ONNX file.
        inputs: A batch for each graph input, by name.
        expected: The outputs of JAX for `inputs`, by name.
        compute_error: Maps the actual and the expected outputs to an error.

    Returns:
        The larger of the two errors.

    Raises:
        VcjaxError: If that error is NaN or exceeds `TOLERANCE`.
    """
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _LOG_SEVERITY_ERROR
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    errors = []
    for rows in (slice(None), slice(1)):
        outputs = session.run(list(expected), _select_rows(inputs, rows))
        errors.append(compute_error(dict(zip(expected, outputs, strict=True)), _select_rows(expected, rows)))
    max_error = float(np.max(errors))
    if np.isnan(max_error) or max_error > TOLERANCE:
        raise VcjaxError(
            f"onnxruntime differs from JAX by {max_error:.1e}, which exceeds the tolerance of {TOLERANCE}. "
            "No file was written."
        )
    return max_error


def compute_relative_error(actual: Arrays, expected: Arrays) -> float:
    """Return the largest absolute error of any output, relative to that output's largest expected magnitude."""
    return float(np.max([np.abs(actual[name] - x).max() / (np.abs(x).max() or 1) for name, x in expected.items()]))


def compute_detection_error(actual: Arrays, expected: Arrays) -> float:
    """Compare two batches of detections, regardless of their order.

    The distance between two detections of one class is the larger of their score difference and their largest
    coordinate difference, relative to the largest expected coordinate. Different classes are at least 1 apart.

    Args:
        actual: `boxes` `[batch, slots, 4]`, and `scores` and `labels` `[batch, slots]`. Empty slots have a score of 0.
        expected: The same arrays.

    Returns:
        The 90th percentile of the distance from a detection to the nearest one of the other set. It is not the
        maximum, because rounding can change which of two nearly equal boxes NMS keeps.
    """

    def compute_pairwise_differences(name: str) -> np.ndarray:
        return np.abs(actual[name][:, None] - expected[name][:, :, None])  # [batch, expected, actual, ...]

    box_distances = compute_pairwise_differences("boxes").max(-1) / (expected["boxes"].max() or 1)
    distances = np.maximum(box_distances, compute_pairwise_differences("scores"))
    distances = distances + compute_pairwise_differences("labels")
    nearest_distances = np.concatenate(
        [distances.min(1)[actual["scores"] > 0], distances.min(2)[expected["scores"] > 0]]
    )
    return float(np.quantile(nearest_distances, _MATCHED_FRACTION)) if len(nearest_distances) else 0.0


def _select_rows(arrays: Arrays, rows: slice) -> dict[str, np.ndarray]:
    return {name: x[rows] for name, x in arrays.items()}
