"""Statistics on the logarithm of cost, where a ratio is a difference."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from statistics import fmean, median

import numpy as np
from scipy.special import stdtr, stdtrit

from cputune.records.entries import Slice
from cputune.records.header import BASELINE, Objective
from cputune.records.verdict import Estimate

ALPHA = 0.05
# The share cut from each end in the race, where a hiccup should not reorder the field.
# Confirmation trims nothing, so stalls count in the verdict.
TRIM = 0.2

SIMULATED_SEQUENCES = 20_000

Round = tuple[int, int]
"""A heat, and a round within it."""
Rounds = dict[int, dict[Round, float]]
"""Log cost, by candidate and then by round."""


def standard_error(samples: Sequence[float]) -> float:
    mean = fmean(samples)
    return math.sqrt(sum((x - mean) ** 2 for x in samples) / (len(samples) - 1) / len(samples))


def t_estimate(gains: Sequence[float], alpha: float = ALPHA) -> Estimate:
    """Student's interval for the speedup, from independent log gains."""
    if len(gains) < 2:
        return Estimate(math.exp(gains[0]), samples=1)
    return _around(fmean(gains), standard_error(gains), len(gains) - 1, alpha, len(gains))


@cache
def level_per_look(first: int, last: int) -> float:
    """Pocock's constant for t-intervals taken after each sample from `first` to `last`.

    With this error rate at each look, all of them cover the truth together 95% of the time.
    """
    if last <= first:
        return ALPHA
    samples = np.random.default_rng(0).standard_normal((SIMULATED_SEQUENCES, last))
    n = np.arange(first, last + 1)
    total, squares = (np.cumsum(x, axis=1)[:, first - 1 :] for x in (samples, samples**2))
    t = np.abs(total) / np.sqrt(n * (squares - total**2 / n) / (n - 1))
    # Only the tail matters, and the t distribution is slow to evaluate.
    tail, p = t > 2, np.ones_like(t)
    p[tail] = 2 * stdtr(np.broadcast_to(n - 1, t.shape)[tail], -t[tail])
    return float(np.quantile(p.min(axis=1), ALPHA))


def _around(mean: float, error: float, freedom: int, alpha: float, samples: int) -> Estimate:
    half = min(float(stdtrit(freedom, 1 - alpha / 2)) * error, 100.0)
    return Estimate(math.exp(mean), math.exp(mean - half), math.exp(mean + half), samples)


def trimmed(samples: Iterable[float]) -> tuple[float, float, int]:
    """The trimmed mean, its standard error (Tukey-McLaughlin) and degrees of freedom."""
    ordered = sorted(samples)
    cut = int(TRIM * len(ordered))
    kept = ordered[cut : len(ordered) - cut]
    if len(kept) < 2:
        return fmean(kept), math.inf, 0
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    return fmean(kept), standard_error(winsorised) * len(ordered) / len(kept), len(kept) - 1


def log_costs(slices: Iterable[Slice], objective: Objective) -> Rounds:
    costs: Rounds = {}
    for piece in slices:
        if cost := piece.timing.cost(objective):
            costs.setdefault(piece.candidate, {})[piece.heat, piece.round] = math.log(cost)
    return costs


def gains_over(reference: Mapping[Round, float], own: Mapping[Round, float]) -> list[float]:
    """How much less `own` cost in each round that both ran."""
    return [reference[round_] - cost for round_, cost in own.items() if round_ in reference]


def levels(costs: Rounds) -> dict[int, float]:
    """Log costs on a common scale, with the machine's drift from round to round taken out."""
    level = {i: -median(gains_over(costs[BASELINE], own) or [0]) for i, own in costs.items()}
    for _ in range(3):
        residuals: dict[Round, list[float]] = {}
        for candidate, own in costs.items():
            for round_, cost in own.items():
                residuals.setdefault(round_, []).append(cost - level[candidate])
        drift = {round_: median(values) for round_, values in residuals.items()}
        level = {
            candidate: trimmed(cost - drift[round_] for round_, cost in own.items())[0]
            for candidate, own in costs.items()
        }
    return level


def standings(slices: Iterable[Slice], objective: Objective) -> dict[int, Estimate]:
    """Each challenger's speedup in the race. An interval describes that one process."""
    costs = log_costs(slices, objective)
    if BASELINE not in costs:
        return {}
    level, found = levels(costs), {}
    for candidate, own in costs.items():
        if candidate != BASELINE and (gains := gains_over(costs[BASELINE], own)):
            _, error, freedom = trimmed(gains)
            gain = level[BASELINE] - level[candidate]
            found[candidate] = (
                _around(gain, error, freedom, ALPHA, len(gains))
                if freedom > 1
                else Estimate(math.exp(gain), samples=len(gains))
            )
    return found


def process_cost(slices: Sequence[Slice], objective: Objective) -> float:
    """One process's cost over all its slices, as total time over total calls."""
    calls = [piece.timing.calls for piece in slices]
    return fmean([piece.timing.cost(objective) or 0.0 for piece in slices], calls)
