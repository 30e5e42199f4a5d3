"""The typed result of inference on one image."""

from typing import NamedTuple

import numpy as np

from vcjax.metrics.detection import Detections

__all__ = ["Classification", "Detections", "Embedding", "Prediction"]


class Classification(NamedTuple):
    """A classifier's prediction for one image.

    Attributes:
        label: The index of the most probable class.
        score: The softmax probability of that class.
    """

    label: int
    score: float


class Embedding(NamedTuple):
    """A re-identification model's output for one image.

    Attributes:
        vector: `[width]` float32 with an L2 norm of 1, so that a dot product is a cosine similarity.
    """

    vector: np.ndarray


Prediction = Classification | Detections | Embedding
