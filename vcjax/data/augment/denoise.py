"""Non-local means denoising, as in the DSICBAMNet paper."""

import cv2
import numpy as np
from PIL import Image

VERSION = cv2.__version__


def non_local_means(image: Image.Image) -> Image.Image:
    """Denoise an image with OpenCV's non-local means filter for color images, using the paper's parameters.

    Args:
        image: An RGB image.

    Returns:
        The denoised RGB image, of the same size.
    """
    bgr = cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR)
    denoised = cv2.fastNlMeansDenoisingColored(bgr, h=10, hColor=10, templateWindowSize=7, searchWindowSize=21)
    return Image.fromarray(cv2.cvtColor(denoised, cv2.COLOR_BGR2RGB))
