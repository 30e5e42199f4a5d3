"""Splitting a long sequence of frames, such as a fixed camera's, into contiguous blocks with gaps."""

import re
from collections.abc import Sequence

import numpy as np

from vcjax.data.duplicates import Signatures
from vcjax.data.records import NO_LABEL, SPLITS, Record

_GAP_FRACTION = 0.05
_MAX_GAP_FRAMES = 300
_SAMPLE_COUNT = 16
_MAX_STATIC_SPREAD = 0.05


def sort_by_name(records: Sequence[Record]) -> list[int]:
    """Sort records in natural name order, in which `frame9` precedes `frame10`.

    Args:
        records: The records to sort.

    Returns:
        The indices of `records` in that order.
    """
    names = [re.sub(r"\d+", lambda match: match.group().zfill(20), record.name) for record in records]
    return sorted(range(len(records)), key=names.__getitem__)


def split_sequence(
    records: Sequence[Record], groups: Sequence[list[int]], fractions: Sequence[float]
) -> dict[str, list[int]]:
    """Cut a sequence into a block for each split, and drop the frames that precede each cut.

    Args:
        records: All records of the dataset.
        groups: The sequence in recording order, as groups of indices into `records`. No cut divides a group.
        fractions: The target fraction for each of `SPLITS`. Frames without objects are not counted, so that every
            block has objects to evaluate.

    Returns:
        The indices in each of `SPLITS`.
    """
    weights = np.array([sum(records[index].label != NO_LABEL for index in group) + 1e-6 for group in groups])
    sizes = np.array([len(group) for group in groups])
    gap_size = min(round(_GAP_FRACTION * sizes.sum()), _MAX_GAP_FRAMES)
    # Each gap is taken from the end of the preceding block, which is lengthened to preserve the fractions.
    lengths = np.array(fractions) + gap_size / sizes.sum() * np.array([fraction > 0 for fraction in fractions])
    lengths[np.flatnonzero(lengths)[-1]] -= gap_size / sizes.sum()
    centers = (weights.cumsum() - weights / 2) / weights.sum()
    blocks = np.searchsorted(lengths.cumsum() / lengths.sum(), centers)
    split: dict[str, list[int]] = {name: [] for name in SPLITS}
    for block in np.unique(blocks).tolist():
        members = np.flatnonzero(blocks == block)
        if block < blocks[-1]:
            in_gap = sizes[members][::-1].cumsum()[::-1] <= gap_size
            if weights[members[~in_gap]].sum() >= 1:  # a labeled frame must remain
                members = members[~in_gap]
        split[SPLITS[block]] = [index for member in members.tolist() for index in groups[member]]
    return split


def has_constant_pixels(frames: Sequence[int], signatures: Signatures) -> bool:
    """Check whether the images of a sequence stay the same, as for a parked car.

    Args:
        frames: Indices into `signatures`, in recording order.
        signatures: The signatures of all images.

    Returns:
        Whether most frames sampled from the second half duplicate one sampled from the first quarter.
    """
    samples = np.array(frames)[np.linspace(0, len(frames) - 1, 2 * _SAMPLE_COUNT).astype(int)]
    early = signatures.select(samples[: _SAMPLE_COUNT // 2])
    late = signatures.select(samples[_SAMPLE_COUNT:])
    return bool(late.has_duplicate_in(early).mean() > 0.5)


def has_constant_labels(records: Sequence[Record]) -> bool:
    """Check whether the annotations of a sequence stay the same.

    Args:
        records: The frames of the sequence.

    Returns:
        Whether the label, the box count and the mean box position each have nearly equal 10th and 90th percentiles.
    """

    def summarize_labels(record: Record) -> list[float]:
        corners = np.mean([(box.ymin, box.xmin) for box in record.boxes] or [(0, 0)], 0) / (record.size or 1)
        return [record.label, len(record.boxes), *corners]

    low, high = np.quantile([summarize_labels(record) for record in records], [0.1, 0.9], axis=0)
    return bool((high - low).max() < _MAX_STATIC_SPREAD)
