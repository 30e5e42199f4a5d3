"""Image thumbnails, and their comparison after affine registration with OpenCV."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

THUMBNAIL_SIZE = 48
_CHROMA_SIZE = 24
THUMBNAIL_BYTES = THUMBNAIL_SIZE**2 + 2 * _CHROMA_SIZE**2
_MARGIN = 4  # excluded from comparison: a shifted copy has padding there
_INTERIOR = np.s_[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
_INTERIOR_MASK = np.pad(np.ones((THUMBNAIL_SIZE - 2 * _MARGIN,) * 2, np.uint8), _MARGIN)
_MIN_OVERLAP = 0.5
_MAX_ITERATIONS = 8
_CLIPPING_LEVEL = 220  # brighter pixels may have lost their color to overexposure
_MIN_EDGE_GRADIENT = 2
_EDGE_TOLERANCE = 0.25
_MIN_EDGE_COUNT = 200
_NOISE_LEVEL = 2  # recompression noise in 8-bit levels, which is the minimum unit of `peak_error`


class Window(NamedTuple):
    """A square region of a thumbnail, in fractions of the thumbnail's side.

    Attributes:
        scale: The side of the region.
        x: The horizontal offset of its center from the thumbnail's center.
        y: The vertical offset of its center.
    """

    scale: float = 1.0
    x: float = 0.0
    y: float = 0.0


class Comparison(NamedTuple):
    """The similarity of two registered thumbnails in their overlap, after normalizing brightness and contrast.

    Attributes:
        correlation: The correlation of the band-pass filtered luma, from -1 to 1.
        peak_error: The largest difference of that luma, in units of its root mean square.
        chroma_error: The largest difference of the smoothed chroma, in 8-bit levels.
        texture_error: The fraction of edges that differ. It distinguishes backgrounds when one object dominates.
    """

    correlation: float = 0.0
    peak_error: float = np.inf
    chroma_error: float = np.inf
    texture_error: float = 1.0


def compute_thumbnail(image: Image.Image) -> np.ndarray:
    """Reduce an image to a thumbnail for near-duplicate detection. Run directories store this format.

    Args:
        image: A decoded RGB image.

    Returns:
        uint8 `[THUMBNAIL_BYTES]`: 48x48 luma, then 24x24 interleaved Cb and Cr.
    """
    small = image.resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.LANCZOS, reducing_gap=3).convert("YCbCr")
    chroma = np.asarray(small.reduce(THUMBNAIL_SIZE // _CHROMA_SIZE))[..., 1:]
    return np.concatenate([np.asarray(small)[..., 0].ravel(), chroma.ravel()])


def get_luma(thumbnails: np.ndarray) -> np.ndarray:
    """Extract the luma plane of thumbnails.

    Args:
        thumbnails: uint8 `[..., THUMBNAIL_BYTES]`.

    Returns:
        float32 `[..., THUMBNAIL_SIZE, THUMBNAIL_SIZE]`.
    """
    luma = thumbnails[..., : THUMBNAIL_SIZE**2]
    return luma.reshape(*thumbnails.shape[:-1], THUMBNAIL_SIZE, THUMBNAIL_SIZE).astype(np.float32)


def compute_static_fraction(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Measure how much of the background is static between pairs of thumbnails, without registration.

    Edges are counted, not weighted, so a vehicle of high contrast does not outweigh a fixed camera's background.

    Args:
        first: Thumbnails of shape `[count, THUMBNAIL_BYTES]`.
        second: The other thumbnail of each pair, with the same shape.

    Returns:
        For each pair, the fraction of edges that are equal.
    """
    equal_count, edge_count = _count_equal_edges(get_luma(first), get_luma(second))
    return equal_count / np.maximum(edge_count, _MIN_EDGE_COUNT)


def _count_equal_edges(
    first: np.ndarray, second: np.ndarray, mask: np.ndarray | bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Return the equal and the total edge counts within `mask`, for two `[..., height, width]` luma planes."""
    first_gradient, second_gradient = (np.stack(np.gradient(luma, axis=(-2, -1))) for luma in (first, second))
    magnitude = np.maximum(np.abs(first_gradient), np.abs(second_gradient))
    is_edge = (magnitude >= _MIN_EDGE_GRADIENT) & mask
    is_equal = is_edge & (np.abs(first_gradient - second_gradient) <= _EDGE_TOLERANCE * magnitude)
    return is_equal.sum((0, -2, -1)), is_edge.sum((0, -2, -1))


def compare_thumbnails(
    query: np.ndarray, reference: np.ndarray, window: Window, mirrored: bool, min_correlation: float
) -> Comparison:
    """Register `query` to `reference` by the enhanced correlation coefficient (ECC), and compare them.

    Args:
        query: The thumbnail to warp, from `compute_thumbnail`.
        reference: The thumbnail to which `query` is registered.
        window: The initial estimate of the region of `query` that `reference` shows.
        mirrored: Whether to flip `reference` horizontally first.
        min_correlation: The comparison stops as soon as its correlation is known to be lower.

    Returns:
        The comparison. It has its default values if it stops early or if registration fails, as for a blank image.
    """
    import cv2  # inference does not need it

    def crop_interior(plane: np.ndarray) -> np.ndarray:
        return plane[_INTERIOR][:, :: -1 if mirrored else 1]

    def warp_to_target(plane: np.ndarray, interpolation: int = cv2.INTER_CUBIC) -> np.ndarray:
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(plane, transform, target.shape, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    def apply_band_pass(luma: np.ndarray) -> tuple[np.ndarray, float]:
        band = (cv2.GaussianBlur(luma, (0, 0), 0.8) - cv2.GaussianBlur(luma, (0, 0), 2))[overlap]
        rms = math.sqrt(band @ band / len(band) + 1e-4)
        return band / rms, rms

    def get_chroma(thumbnail: np.ndarray) -> np.ndarray:
        chroma = thumbnail[THUMBNAIL_SIZE**2 :].reshape(_CHROMA_SIZE, _CHROMA_SIZE, 2)
        return cv2.resize(chroma.astype(np.float32) - 128, (THUMBNAIL_SIZE, THUMBNAIL_SIZE))

    source = get_luma(query)
    target = crop_interior(get_luma(reference))
    offset = (THUMBNAIL_SIZE - 1) / 2 * (1 - window.scale) + window.scale * _MARGIN
    offset_x, offset_y = offset + window.x * THUMBNAIL_SIZE, offset + window.y * THUMBNAIL_SIZE
    initial_transform = np.array([[window.scale, 0, offset_x], [0, window.scale, offset_y]], np.float32)
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, _MAX_ITERATIONS, 1e-3)
    no_mask = np.empty(0, np.uint8)
    # Blur before cropping: the blur in findTransformECC would alter the target's border and bias the transform.
    planes = crop_interior(cv2.GaussianBlur(get_luma(reference), (3, 3), 0)), cv2.GaussianBlur(source, (3, 3), 0)
    try:
        score, transform = cv2.findTransformECC(*planes, initial_transform, cv2.MOTION_AFFINE, criteria, no_mask, 1)
    except cv2.error:  # it did not converge
        return Comparison()
    if score < min_correlation:  # `score` includes low frequencies, so it exceeds the band-pass correlation
        return Comparison()
    overlap = warp_to_target(_INTERIOR_MASK, cv2.INTER_NEAREST) > 0
    if np.count_nonzero(overlap) < _MIN_OVERLAP * overlap.size:
        return Comparison()
    warped = warp_to_target(source)
    target_band, target_rms = apply_band_pass(target)
    warped_band, warped_rms = apply_band_pass(warped)
    correlation = float(target_band @ warped_band / len(warped_band))
    if correlation < min_correlation:
        return Comparison()
    peak_error = np.abs(target_band - warped_band).max() * min(target_rms / _NOISE_LEVEL, 1)

    gain = (target[overlap].mean() + 1) / (warped[overlap].mean() + 1)
    has_color = overlap & (np.maximum(target, warped) < _CLIPPING_LEVEL)
    chroma_difference = crop_interior(get_chroma(reference)) - gain * warp_to_target(get_chroma(query))
    chroma_error = np.abs(cv2.GaussianBlur(chroma_difference * has_color[..., None], (0, 0), 2)).max()

    equal_count, edge_count = map(int, _count_equal_edges(target, warped * target_rms / warped_rms, overlap))
    texture_error = (edge_count - equal_count) / max(edge_count, _MIN_EDGE_COUNT)
    return Comparison(correlation, peak_error, chroma_error, texture_error)
