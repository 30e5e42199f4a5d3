"""Cascade R-CNN, MSPTF and their components.

All shapes are static: a list of boxes is padded to a fixed length and has a `valid` mask. Boxes are
(xmin, ymin, xmax, ymax) in input pixels, and sizes are (height, width).
"""

from vcjax.models.detection.cascade import CascadeRCNN
from vcjax.models.detection.msptf import MSPTF
from vcjax.models.detection_types import Detections, Targets

__all__ = ["MSPTF", "CascadeRCNN", "Detections", "Targets"]
