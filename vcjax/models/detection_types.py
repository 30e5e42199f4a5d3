"""Inputs and outputs of detectors. The first axis of every array is the batch axis."""

from typing import NamedTuple

import jax


class Targets(NamedTuple):
    """Ground-truth objects, padded to a fixed count per image.

    Attributes:
        boxes: `[batch, slots, 4]` boxes as (xmin, ymin, xmax, ymax), in input pixels.
        labels: `[batch, slots]` class indices.
        valid: `[batch, slots]` mask that is false for padding.
    """

    boxes: jax.Array
    labels: jax.Array
    valid: jax.Array


class Detections(NamedTuple):
    """Detected objects in order of decreasing score. Padding comes last and is filled with zeros.

    Attributes:
        boxes: `[batch, slots, 4]` boxes as (xmin, ymin, xmax, ymax), in input pixels.
        labels: `[batch, slots]` class indices.
        scores: `[batch, slots]` confidence scores from 0 to 1.
        valid: `[batch, slots]` mask that is false for padding.
    """

    boxes: jax.Array
    labels: jax.Array
    scores: jax.Array
    valid: jax.Array


class SampledOutputs(NamedTuple):
    """Predictions and targets of one detector stage on its training samples. Positive samples come first.

    Attributes:
        logits: `[batch, samples]` objectness logits for the RPN. For a box head, `[batch, samples, classes + 1]` class
            logits with the background last.
        labels: `[batch, samples]` classification targets. For the RPN, whether the sample is an object.
        valid: `[batch, samples]` mask that is false for padding.
        predicted: `[batch, slots, 4]` regression outputs of the first `slots` samples: offsets for the RPN, and boxes
            for a box head.
        target: `[batch, slots, 4]` regression targets, in the same format as `predicted`.
        positive: `[batch, slots]` mask of the samples that contribute to the regression loss.
    """

    logits: jax.Array
    labels: jax.Array
    valid: jax.Array
    predicted: jax.Array
    target: jax.Array
    positive: jax.Array
