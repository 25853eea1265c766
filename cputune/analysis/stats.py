"""Intervals on the logarithm of cost, where a ratio is a difference."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean, stdev, variance

import numpy as np
from scipy.special import stdtr, stdtrit

from cputune.records.verdict import Estimate

ALPHA = 0.05
# Most answers are clear at the first look, so it gets this share of the chance of error.
FIRST_LOOK_SHARE = 0.6
SIMULATED_SEQUENCES = 20_000
# The error rate of a look after two or three pairs, and the degrees of freedom that the known
# spread between pairs then counts for.
EARLY_ALPHA, KNOWN_FREEDOM = 0.01, 4
# An interval that reaches further than this each way says nothing, and is left out.
WIDEST_HALF = math.log(1000)


def t_estimate(gains: Sequence[float], alpha: float = ALPHA) -> Estimate:
    """Student's interval for the speedup, from independent log gains."""
    mean, count = fmean(gains), len(gains)
    if count < 2 or (half := half_width(stdev(gains), count, alpha)) > WIDEST_HALF:
        return Estimate(math.exp(mean), samples=count)
    return Estimate(math.exp(mean), math.exp(mean - half), math.exp(mean + half), count)


def moderated_estimate(
    gains: Sequence[float], deviation: float, alpha: float, earlier: Sequence[float] = ()
) -> Estimate:
    """An interval from few gains, whose own variance is pooled with one that is known beforehand.

    This is the moderated t statistic of Smyth (2004). `earlier` gains count towards the variance,
    but not towards the mean, which their selection would bias.
    """
    mean, count = fmean(gains), len(gains)
    if count < 2:
        return Estimate(math.exp(mean), samples=count)
    freedom = count + len(earlier) - 1
    pooled = fmean([variance([*gains, *earlier]), deviation**2], [freedom, KNOWN_FREEDOM])
    half = float(stdtrit(freedom + KNOWN_FREEDOM, 1 - alpha / 2)) * math.sqrt(pooled / count)
    return Estimate(math.exp(mean), math.exp(mean - half), math.exp(mean + half), count)


def half_width(deviation: float, count: int, alpha: float) -> float:
    return float(stdtrit(count - 1, 1 - alpha / 2)) * deviation / math.sqrt(count)


def level_at(look: int, first: int, last: int) -> float:
    """The error rate for one of the t-intervals taken after each sample from `first` to `last`.

    All of them then cover the truth together 95% of the time.
    """
    if first == last:
        return ALPHA
    return FIRST_LOOK_SHARE * ALPHA if look <= first else _later_level(first, last)


@cache
def _later_level(first: int, last: int) -> float:
    """One constant for all later looks, as in Pocock's design, found by simulation."""
    samples = np.random.default_rng(0).standard_normal((SIMULATED_SEQUENCES, last))
    n = np.arange(first, last + 1)
    total, squares = (np.cumsum(x, axis=1)[:, first - 1 :] for x in (samples, samples**2))
    t = np.abs(total) / np.sqrt(n * (squares - total**2 / n) / (n - 1))
    # Only the tail matters, and the t distribution is slow to evaluate.
    tail, p = t > 2, np.ones_like(t)
    p[tail] = 2 * stdtr(np.broadcast_to(n - 1, t.shape)[tail], -t[tail])
    wrong_at_first = p[:, 0] < FIRST_LOOK_SHARE * ALPHA
    return float(np.quantile(np.where(wrong_at_first, 0, p[:, 1:].min(axis=1)), ALPHA))
