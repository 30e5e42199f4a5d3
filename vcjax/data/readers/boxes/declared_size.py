"""Interpretation of pixel coordinates whose annotation declares a size that differs from the image's.

Either the image was resized after labeling, and the boxes must be scaled, or only the declared size is incorrect. The
extent of the boxes distinguishes the two cases.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

Key = TypeVar("Key")
Size = tuple[float, float]
Action = Literal["scale", "keep", "reject"]

OVERSHOOT_TOLERANCE = 0.02
"""The fraction of an image's side by which a box may extend beyond the image."""
_MIN_EXPECTED_OVERSHOOTS = 5


class SizeMismatch(NamedTuple):
    """An annotation whose declared image size differs from the actual size.

    Attributes:
        declared_size: The (height, width) in the annotation.
        actual_size: The (height, width) of the image.
        corners: The (bottom, right) corner of each box.
    """

    declared_size: Size
    actual_size: Size
    corners: Sequence[Size]

    def fits_size(self, size: Size) -> bool:
        """Return whether every box is inside an image of (height, width) `size`, within `OVERSHOOT_TOLERANCE`."""
        max_bottom, max_right = (side * (1 + OVERSHOOT_TOLERANCE) for side in size)
        return all(bottom <= max_bottom and right <= max_right for bottom, right in self.corners)

    def estimate_overshoot_probability(self) -> float:
        """Return the probability that some box exceeds `actual_size`, if the corners are uniform in `declared_size`."""
        height_fraction = min(1, self.actual_size[0] / self.declared_size[0])
        width_fraction = min(1, self.actual_size[1] / self.declared_size[1])
        return 1 - (height_fraction * width_fraction) ** len(self.corners)


def has_same_aspect_ratio(first: Size, second: Size) -> bool:
    """Return whether the size `first` is `second` scaled uniformly, up to rounding to whole pixels."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(*first, *second)


def choose_actions(mismatches: Mapping[Key, SizeMismatch]) -> dict[Key, Action]:
    """Decide for each annotation whether to scale its boxes, keep them unchanged, or reject the annotation.

    Boxes that fit both sizes follow the evidence of the other annotations. Boxes in a declared size with a different
    aspect ratio are rejected, because stretching, cropping and padding give different results.

    Args:
        mismatches: All the size mismatches of one dataset.

    Returns:
        The action for each key of `mismatches`.
    """
    fits = {
        key: (mismatch.fits_size(mismatch.declared_size), mismatch.fits_size(mismatch.actual_size))
        for key, mismatch in mismatches.items()
    }
    declared_votes = sum(fits_declared and not fits_actual for fits_declared, fits_actual in fits.values())
    actual_votes = sum(fits_actual and not fits_declared for fits_declared, fits_actual in fits.values())
    # Unscaled boxes would often exceed a smaller image. If far fewer do than expected, they are already scaled.
    expected_overshoots = sum(mismatch.estimate_overshoot_probability() for mismatch in mismatches.values())
    has_too_few_overshoots = expected_overshoots >= max(_MIN_EXPECTED_OVERSHOOTS, 10 * declared_votes)
    are_boxes_rescaled = actual_votes > declared_votes or has_too_few_overshoots

    actions: dict[Key, Action] = {}
    for key, mismatch in mismatches.items():
        fits_declared, fits_actual = fits[key]
        is_uniform_resize = has_same_aspect_ratio(mismatch.declared_size, mismatch.actual_size)
        is_placeholder_size = (
            not is_uniform_resize and not declared_votes and mismatch.estimate_overshoot_probability() > 0.9
        )
        if fits_actual and (not fits_declared or are_boxes_rescaled or is_placeholder_size or not mismatch.corners):
            actions[key] = "keep"
        else:
            actions[key] = "scale" if is_uniform_resize and fits_declared else "reject"
    return actions
