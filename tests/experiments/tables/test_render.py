"""The significance test for the improvements that the papers claim."""

import statistics

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from experiments.tables.render import format_significance

SEED_SCORES = st.lists(st.floats(0, 1), min_size=1, max_size=4)


def compare_scores(proposed_scores, baseline_scores, example_count=400):
    proposed, baseline = (
        [{"scores": {"top1": score}, "count": example_count} for score in scores]
        for scores in (proposed_scores, baseline_scores)
    )
    return format_significance(proposed, baseline, "top1")


@given(SEED_SCORES, SEED_SCORES)
def test_significance_swapped_variants_reverse_conclusion(first, second):
    assert ("reproduced" in compare_scores(first, second)) == ("reversed" in compare_scores(second, first))


@given(SEED_SCORES)
def test_significance_identical_scores_are_within_noise(scores):
    assert "within noise" in compare_scores(scores, scores)


def test_significance_equal_models_are_within_noise_95_percent_of_trials():
    trials = np.random.default_rng(0).binomial(400, 0.8, (2000, 2, 1)) / 400
    actual = statistics.mean("within noise" in compare_scores(*trial) for trial in trials.tolist())
    assert 0.93 < actual < 0.97


def test_significance_large_difference_is_reproduced():
    assert "reproduced" in compare_scores([0.9, 0.91], [0.8, 0.81])


def test_significance_large_seed_variance_is_within_noise():
    assert "within noise" in compare_scores([0.8, 1], [0.7, 0.9])
