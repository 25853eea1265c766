import math

import numpy as np
import pytest
from scipy import stats as scipy_stats

from cputune.analysis import stats
from cputune.records.entries import Slice, Timing

SAMPLES = [0.11, 0.02, 0.07, 0.31, 0.09, 0.05, 0.08, 0.12, 0.04, 0.1]


def test_the_interval_is_students():
    low, high = scipy_stats.ttest_1samp(SAMPLES, 0).confidence_interval(0.99)
    estimate = stats.t_estimate(SAMPLES, alpha=0.01)
    assert (estimate.low, estimate.high) == pytest.approx((math.exp(low), math.exp(high)))


@pytest.mark.parametrize("last", [4, 8, 40])
def test_intervals_at_every_look_cover_the_truth_together(last):
    samples, level = (
        np.random.default_rng(1).normal(size=(8000, last)),
        stats.level_per_look(4, last),
    )
    p = [scipy_stats.ttest_1samp(samples[:, :n], 0, axis=1).pvalue for n in range(4, last + 1)]
    assert (np.min(p, axis=0) < level).mean() == pytest.approx(0.05, abs=0.008)


def test_the_trimmed_mean_and_its_error_agree_with_scipy():
    expected = (
        scipy_stats.trim_mean(SAMPLES, 0.2),
        scipy_stats.mstats.trimmed_stde(SAMPLES, (0.2, 0.2)),
    )
    assert stats.trimmed(SAMPLES)[:2] == pytest.approx(expected)


def test_drift_between_rounds_cancels_also_for_a_worker_that_left_early():
    slices = [
        Slice(candidate, "race", 0, number, Timing(1, cost * 2**number, 1))
        for candidate, cost, rounds in [(0, 4, 8), (1, 1, 8), (2, 8, 4)]
        for number in range(rounds)
    ]
    found = stats.standings(slices, "latency")
    assert (found[1].speedup, found[2].speedup) == pytest.approx((4, 0.5))


def test_a_stall_counts_in_a_confirming_process():
    slices = [Slice(0, "confirm", 0, 0, Timing(calls, s, s)) for calls, s in [(9, 9.0), (1, 11.0)]]
    assert stats.process_cost(slices, "latency") == 2
