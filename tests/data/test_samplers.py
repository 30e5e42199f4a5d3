"""Shuffled batches and P x K identity batches."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vcjax import VcjaxError
from vcjax.data.samplers import resolve_images_per_identity, sample_identity_batches, sample_shuffled_batches


def make_labels(image_counts):
    return np.arange(len(image_counts)).repeat(image_counts)


@given(st.integers(1, 50), st.integers(1, 20))
def test_shuffled_batches_are_full_and_include_every_example(example_count, batch_size):
    batches = sample_shuffled_batches(example_count, batch_size, np.random.default_rng(0))
    assert batches.shape[1] == batch_size
    assert 0 <= batches.size - example_count < batch_size
    assert sorted(batches.ravel()[:example_count]) == list(range(example_count))


@given(st.lists(st.integers(1, 30), min_size=2, max_size=30), st.integers(2, 4), st.integers(2, 6), st.integers(0, 99))
def test_identity_batches_have_p_identities_of_k_images(image_counts, images_per_identity, identity_count, seed):
    labels = np.random.default_rng(seed).permutation(3 * make_labels(image_counts))  # labels need not be consecutive
    batch_size = identity_count * images_per_identity
    batches, repeated = (
        sample_identity_batches(labels, batch_size, images_per_identity, np.random.default_rng(seed)) for _ in range(2)
    )
    assert batches.shape == (math.ceil(len(labels) / batch_size), batch_size)
    np.testing.assert_array_equal(batches, repeated)
    for groups in batches.reshape(-1, identity_count, images_per_identity):
        identities = labels[groups[:, 0]]
        assert (labels[groups] == identities[:, None]).all()
        assert len(set(identities)) == min(identity_count, len(image_counts))
        for group, identity in zip(groups, identities, strict=True):
            assert len(set(group)) == min(images_per_identity, image_counts[identity // 3])


def test_identity_batches_include_nearly_every_image():
    labels = make_labels(np.resize([4, 8, 40], 200))
    batches = sample_identity_batches(labels, 64, 4, np.random.default_rng(0))
    assert len(np.unique(batches)) > 0.97 * len(labels)


def test_identity_batches_differ_between_seeds():
    labels = make_labels(np.resize([4, 8, 40], 200))
    first, second = (sample_identity_batches(labels, 64, 4, np.random.default_rng(seed)) for seed in (0, 1))
    assert set(first[0]) != set(second[0])


@pytest.mark.parametrize(
    ("image_counts", "batch_size", "requested", "expected"),
    [
        ([9, 9, 1], 64, None, 4),
        ([3, 3, 50], 64, None, 3),
        ([2, 2], 64, None, 2),
        ([1, 1, 2], 64, None, 2),
        ([9, 9], 4, None, 2),
        ([2, 2], 64, 8, 8),
    ],
)
def test_resolve_images_per_identity_depends_on_median_and_batch_size(image_counts, batch_size, requested, expected):
    assert resolve_images_per_identity(make_labels(image_counts), batch_size, requested) == expected


def test_resolve_images_per_identity_small_batch_raises():
    with pytest.raises(VcjaxError, match="two identities of 4 images"):
        resolve_images_per_identity(make_labels([9, 9]), 6, 4)
