"""Samplers that divide the examples of an epoch into batches of indices."""

import itertools
from collections.abc import Iterator

import numpy as np
import scipy

from vcjax.errors import VcjaxError


def compute_steps_per_epoch(example_count: int, batch_size: int) -> int:
    """Compute the length of an epoch. It is the same for every sampler, so schedules do not depend on the sampler.

    Args:
        example_count: The number of training examples.
        batch_size: The number of examples per step.

    Returns:
        `example_count / batch_size`, rounded up.
    """
    return _divide_round_up(example_count, batch_size)


def sample_shuffled_batches(example_count: int, batch_size: int, rng: np.random.Generator) -> np.ndarray:
    """Shuffle the examples into full batches. The last batch is padded with the first examples of the epoch.

    Args:
        example_count: The number of training examples.
        batch_size: The number of examples per batch.
        rng: The random generator of this epoch.

    Returns:
        Indices of shape `[steps, batch_size]` that include every example.
    """
    step_count = compute_steps_per_epoch(example_count, batch_size)
    return np.resize(rng.permutation(example_count), (step_count, batch_size))


def sample_balanced_batches(
    labels: np.ndarray, batch_size: int, balance: float, rng: np.random.Generator
) -> np.ndarray:
    """Sample class-balanced batches, in which a class's frequency is proportional to `count ** (1 - balance)`.

    The sampling is systematic: every class and every example occurs its expected number of times, rounded up or down.

    Args:
        labels: The class of each example.
        batch_size: The number of examples per batch.
        balance: From 0, which is `sample_shuffled_batches`, to 1, which samples all classes equally often.
        rng: The random generator of this epoch.

    Returns:
        Indices of shape `[steps, batch_size]`.
    """
    if not balance:
        return sample_shuffled_batches(len(labels), batch_size, rng)
    step_count = compute_steps_per_epoch(len(labels), batch_size)
    sample_count = step_count * batch_size
    _, classes, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    order = np.lexsort([rng.random(len(labels)), classes])
    cumulative_weights = (class_sizes[classes[order]] ** -float(balance)).cumsum()
    positions = (np.arange(sample_count) + rng.random()) / sample_count * cumulative_weights[-1]
    indices = order[cumulative_weights[:-1].searchsorted(positions, "right")]
    return rng.permutation(indices).reshape(step_count, batch_size)


def resolve_images_per_identity(labels: np.ndarray, batch_size: int, requested: int | None) -> int:
    """Determine K for batches of P identities with K images each.

    Args:
        labels: The identity of each training example.
        batch_size: The microbatch size, over which the triplet loss is computed.
        requested: `data.images_per_identity`, or None to choose it automatically.

    Returns:
        `requested`, or else the smaller of the median identity's image count and `batch_size // 2`, clipped to [2, 4].

    Raises:
        VcjaxError: If `batch_size` is too small for two identities.
    """
    median_count = int(np.median(np.unique(labels, return_counts=True)[1]))
    images_per_identity = requested or max(2, min(4, median_count, batch_size // 2))
    if batch_size < 2 * images_per_identity:
        raise VcjaxError(
            f"The triplet loss requires two identities of {images_per_identity} images (data.images_per_identity) "
            f"in a microbatch; got batch_size / accumulate = {batch_size}."
        )
    return images_per_identity


def sample_identity_batches(
    labels: np.ndarray, batch_size: int, images_per_identity: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample P x K batches, which consist of groups of K consecutive images of one identity.

    An identity with N images gets about N / K groups per epoch. An image repeats within a group only if its identity
    has fewer than K, and an identity repeats within a batch only if there are fewer than P.

    Args:
        labels: The identity of each example.
        batch_size: The number of examples per batch. If K does not divide it, the last group is truncated.
        images_per_identity: K.
        rng: The random generator of this epoch.

    Returns:
        Indices of shape `[steps, batch_size]`.
    """
    step_count = compute_steps_per_epoch(len(labels), batch_size)
    groups_per_batch = _divide_round_up(batch_size, images_per_identity)
    indices_by_identity = [rng.permutation(indices) for (indices,) in scipy.ndimage.value_indices(labels).values()]
    image_iterators = [itertools.cycle(indices.tolist()) for indices in indices_by_identity]
    group_counts = [_divide_round_up(len(indices), images_per_identity) for indices in indices_by_identity]
    identity_iterator = _cycle_identities(np.minimum(group_counts, step_count), rng)
    batches = []
    for _ in range(step_count):
        identities: dict[int, None] = {}  # an ordered set
        while len(identities) < min(groups_per_batch, len(indices_by_identity)):
            identities[next(identity_iterator)] = None
        batch: list[int] = []
        for identity in np.resize(list(identities), groups_per_batch):
            batch.extend(itertools.islice(image_iterators[identity], images_per_identity))
        batches.append(batch)
    return np.array(batches)[:, :batch_size]


def _cycle_identities(counts: np.ndarray, rng: np.random.Generator) -> Iterator[int]:
    """Yield identity i `counts[i]` times per cycle, forever, spaced evenly so that it seldom repeats in a batch."""
    identities = np.arange(len(counts)).repeat(counts)
    occurrences = np.concatenate([np.arange(count) for count in counts])
    while True:
        positions = (occurrences + rng.random(len(identities))) / counts[identities]
        yield from identities[np.argsort(positions)].tolist()


def _divide_round_up(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
