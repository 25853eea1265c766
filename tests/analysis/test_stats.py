import math

import numpy as np
import pytest
from scipy import stats as scipy_stats

from cputune.analysis import stats

SAMPLES = [0.11, 0.02, 0.07, 0.31, 0.09, 0.05, 0.08, 0.12, 0.04, 0.1]


def test_the_interval_is_students():
    low, high = scipy_stats.ttest_1samp(SAMPLES, 0).confidence_interval(0.99)
    estimate = stats.t_estimate(SAMPLES, alpha=0.01)
    assert (estimate.low, estimate.high) == pytest.approx((math.exp(low), math.exp(high)))


@pytest.mark.parametrize("last", [5, 8, 40])
def test_intervals_at_every_look_cover_the_truth_together(last):
    samples = np.random.default_rng(1).normal(size=(8000, last))
    missed = [
        scipy_stats.ttest_1samp(samples[:, :n], 0, axis=1).pvalue < stats.level_at(n, 4, last)
        for n in range(4, last + 1)
    ]
    assert np.any(missed, axis=0).mean() == pytest.approx(0.05, abs=0.008)


def test_two_pairs_far_apart_give_no_interval():
    estimate = stats.t_estimate([math.log(10), math.log(160)])
    assert (estimate.speedup, estimate.low, estimate.high) == (pytest.approx(40), None, None)
