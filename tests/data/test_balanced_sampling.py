import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vcjax.data.samplers import sample_balanced_batches


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.sampled_from([0.5, 1]), st.integers(0, 99))
def test_sample_balanced_batches_counts_are_within_one_of_expectation(class_sizes, balance, seed):
    labels = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(class_sizes)), class_sizes))
    batches = sample_balanced_batches(labels, 8, balance, np.random.default_rng(seed))
    assert batches.shape == (math.ceil(len(labels) / 8), 8)

    class_weights = np.array(class_sizes) ** (1 - balance)
    expected_class_counts = batches.size * class_weights / class_weights.sum()
    actual_class_counts = np.bincount(labels[batches.ravel()], minlength=len(class_sizes))
    assert np.abs(actual_class_counts - expected_class_counts).max() < 1.001
    actual_image_counts = np.bincount(batches.ravel(), minlength=len(labels))
    assert np.abs(actual_image_counts - (expected_class_counts / class_sizes)[labels]).max() < 1.001
