"""Balanced sampling of training candidates."""

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vcjax.models.detection.sampler import sample_candidates

jitted_sample_candidates = jax.jit(sample_candidates, static_argnums=(3, 4))


@given(seed=st.integers(0, 10_000), positive_count=st.integers(0, 20), negative_count=st.integers(0, 20))
def test_sample_candidates_returns_distinct_candidates_up_to_limits(seed, positive_count, negative_count):
    ranks = np.random.default_rng(seed).permutation(40)
    positive, negative = ranks < positive_count, ranks >= 40 - negative_count

    indices, is_positive, valid = jax.device_get(
        jitted_sample_candidates(jax.random.key(seed), positive, negative, 16, 4)
    )

    assert is_positive.sum() == min(positive_count, 4)
    assert valid.sum() == min(16, min(positive_count, 4) + negative_count)
    assert positive[indices[is_positive]].all()
    assert negative[indices[valid & ~is_positive]].all()
    assert len(set(indices[valid])) == valid.sum()
