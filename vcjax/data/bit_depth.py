"""Conversion of images with more than 8 bits per sample to 8 bits."""

import re
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageFile

_SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16, 20, 24, 32)
_MAX_14_BIT_HIGH_BYTE = 63


def scale_to_8_bits(samples: np.ndarray) -> np.ndarray:
    """Scale integer samples to uint8, from the smallest sensor bit depth that holds their maximum.

    Cameras store 10-, 12- or 14-bit values in 16- or 32-bit samples, and the file records only the sample size.

    Args:
        samples: An integer array of any shape.

    Returns:
        A uint8 array of the same shape.

    Raises:
        ValueError: If a sample is negative.
    """
    min_value = samples.min()
    if min_value < 0:
        raise ValueError(f"signed pixel values (minimum {min_value}) have no standard range; save it as unsigned")
    value_bits = int(samples.max()).bit_length()
    bit_depth = next(depth for depth in _SENSOR_BIT_DEPTHS if depth >= value_bits)
    # An 8-bit image that was converted to 16 bits uses the full range, however dark it is.
    if bit_depth < 16 and (not (samples % 257).any() or not (samples % 256).any()):
        bit_depth = 16
    return (samples >> (bit_depth - 8)).astype(np.uint8)


def has_16_bit_color(image: ImageFile.ImageFile) -> bool:
    """Check for 16-bit color samples, which Pillow truncates to 8 bits when it loads an image.

    Args:
        image: An opened image file.

    Returns:
        Whether loading `image` will truncate its samples. False if it is already loaded.
    """
    if image.format not in ("PNG", "TIFF", "PPM") or image.mode not in ("RGB", "RGBA"):
        return False
    # The decoder arguments hold the raw mode, such as "RGB;16B", or the maximum value of a PPM.
    return any(re.search(r";16[BLN]|'RGB', 65535", str(tile.args)) for tile in image.tile)


def rescale_16_bit_color(truncated: Image.Image, file: Path | IO[bytes]) -> Image.Image:
    """Decode a 16-bit color file with `scale_to_8_bits`, if its values do not use all 16 bits.

    Args:
        truncated: The RGB image that Pillow decoded from the high bytes of `file`.
        file: The path or seekable stream of the image.

    Returns:
        The rescaled RGB image, or `truncated` if the values need more than 14 bits.

    Raises:
        ValueError: If OpenCV cannot decode `file`.
    """
    if np.asarray(truncated).max() > _MAX_14_BIT_HIGH_BYTE:
        return truncated
    import cv2  # slow to import

    if not isinstance(file, Path):
        file.seek(0)
    encoded = file.read_bytes() if isinstance(file, Path) else file.read()
    bgr = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_UNCHANGED)
    if bgr is None or bgr.ndim != 3 or bgr.shape[:2] != (truncated.height, truncated.width):
        raise ValueError("OpenCV cannot decode its 16-bit color samples; save it with 8 bits")
    return Image.fromarray(scale_to_8_bits(bgr[..., 2::-1]))
