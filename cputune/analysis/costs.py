"""What each process cost: its total time over its total calls, so that stalls count."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, median_low

from cputune.records.entries import Slice
from cputune.records.header import Objective

# A slice this much slower than its round suggests stalled by itself, and shows no drift.
STALLED = 0.25

Round = tuple[int, int]
"""A heat, and a round within it."""


@dataclass(frozen=True, slots=True)
class ProcessCost:
    """In logarithms, with the machine's drift from round to round taken out."""

    mean: float
    typical: float
    """The median slice, which no stall moves."""
    slices: int
    scatter: float
    """The sum of the slices' squared relative deviations from the mean."""


def plain_cost(slices: Sequence[Slice], objective: Objective) -> float:
    calls = [piece.timing.calls for piece in slices]
    return fmean([piece.timing.cost(objective) or 0.0 for piece in slices], calls)


def _drift(residuals: list[float]) -> float:
    usual = median_low(residuals)
    return median([residual for residual in residuals if residual < usual + STALLED])


def _drifts(costs: dict[int, dict[Round, float]]) -> dict[Round, float]:
    """Rounds are taken in order, so that workers who stay on tie later heats to earlier ones."""
    rounds: dict[Round, dict[int, float]] = {}
    for candidate, own in costs.items():
        for round_, cost in own.items():
            rounds.setdefault(round_, {})[candidate] = cost
    level: dict[int, float] = {}
    drift: dict[Round, float] = {}
    for round_, present in sorted(rounds.items()):
        known = [cost - level[c] for c, cost in present.items() if c in level]
        drift[round_] = _drift(known) if known else 0.0
        level |= {c: cost - drift[round_] for c, cost in present.items() if c not in level}
    for _ in range(3):
        level = {c: median(cost - drift[r] for r, cost in own.items()) for c, own in costs.items()}
        drift = {r: _drift([cost - level[c] for c, cost in p.items()]) for r, p in rounds.items()}
    return drift


def process_costs(slices: Iterable[Slice], objective: Objective) -> dict[int, ProcessCost]:
    """By candidate, for slices in which each candidate had one process."""
    costs: dict[int, dict[Round, float]] = {}
    calls: dict[int, dict[Round, int]] = {}
    for piece in slices:
        if cost := piece.timing.cost(objective):
            costs.setdefault(piece.candidate, {})[piece.heat, piece.round] = math.log(cost)
            calls.setdefault(piece.candidate, {})[piece.heat, piece.round] = piece.timing.calls
    drift, found = _drifts(costs), {}
    for candidate, own in costs.items():
        steady = [math.exp(cost - drift[round_]) for round_, cost in own.items()]
        counts = list(calls[candidate].values())
        mean, usual_calls = fmean(steady, counts), fmean(counts)
        scatter = sum(
            ((cost / mean - 1) * count / usual_calls) ** 2
            for cost, count in zip(steady, counts, strict=True)
        )
        found[candidate] = ProcessCost(math.log(mean), math.log(median(steady)), len(own), scatter)
    return found
