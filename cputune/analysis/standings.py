"""Every configuration's gain over the baseline, from all of its processes together.

A process's log cost is its configuration's level, plus the state of the machine while its
group of processes ran, plus a bias of its own, plus the noise of its slices.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from cputune.analysis.costs import ProcessCost, process_costs
from cputune.records.header import BASELINE
from cputune.records.run import Run
from cputune.records.verdict import Estimate

# Identical processes differ by about this much. It counts for so many measured differences.
USUAL_BIAS, USUAL_BIAS_WEIGHT = 0.03, 4
# Assumed for a slice where no process has run two.
USUAL_SLICE_NOISE = 0.05
Z_95 = 1.96
MAX_PASSES, CONVERGED = 200, 1e-6

Group = Mapping[int, ProcessCost]
"""Processes that took turns with each other, by candidate."""


@dataclass(frozen=True, slots=True)
class Standing:
    gain: float
    """The logarithm of the speedup."""
    variance: float
    """Of this configuration's own level."""
    processes: int
    stalls: float
    """How much higher the gain would be if only its typical slices counted."""
    slice_noise: float
    """The standard deviation from one slice to the next."""
    family: Hashable = None
    family_variance: float = 0.0
    """Of an error that all rows of one family share, and that cancels between them."""


@dataclass(frozen=True, slots=True)
class Standings:
    rows: Mapping[int, Standing]
    """The baseline too, if anything was measured."""
    bias: float = USUAL_BIAS
    """The standard deviation from one process to the next."""

    def __contains__(self, index: object) -> bool:
        return index in self.rows

    def __getitem__(self, index: int) -> Standing:
        return self.rows[index]

    def error(self, one: int, other: int) -> float:
        """The standard error of the difference between two gains."""
        a, b = self[one], self[other]
        unshared = 0.0 if a.family == b.family else a.family_variance + b.family_variance
        return math.sqrt(a.variance + b.variance + unshared)

    def estimate(self, index: int) -> Estimate:
        gain, processes = self[index].gain, self[index].processes
        half = 0.0 if index == BASELINE else Z_95 * self.error(index, BASELINE)
        return Estimate(
            math.exp(gain), math.exp(gain - half), math.exp(gain + half), processes=processes
        )


def _slice_variances(groups: Sequence[Group]) -> dict[int, float]:
    """Pooled over a configuration's processes: their own would give the stalled ones no say."""
    scatter: dict[int, float] = {}
    freedom: dict[int, int] = {}
    for group in groups:
        for index, cost in group.items():
            scatter[index] = scatter.get(index, 0.0) + cost.scatter
            freedom[index] = freedom.get(index, 0) + cost.slices - 1
    own = {index: scatter[index] / count for index, count in freedom.items() if count}
    usual = median(own.values()) if own else USUAL_SLICE_NOISE**2
    return {index: max(own.get(index, 0.0), usual) for index in scatter}


def _fit(
    groups: Sequence[Group], weights: Sequence[Mapping[int, float]], fixed: Mapping[int, float]
) -> tuple[dict[int, float], list[float]]:
    """Weighted least squares for each configuration's level and each group's shift."""
    level, shifts = dict(fixed), [0.0] * len(groups)
    for _ in range(MAX_PASSES):
        totals: dict[int, float] = {}
        mass: dict[int, float] = {}
        moved = 0.0
        for number, (group, weight) in enumerate(zip(groups, weights, strict=True)):
            known = [index for index in group if index in level]
            shift = 0.0
            if known:
                shift = fmean([group[i].mean - level[i] for i in known], [weight[i] for i in known])
            moved, shifts[number] = max(moved, abs(shift - shifts[number])), shift
            for index, cost in group.items():
                level.setdefault(index, cost.mean - shift)
                totals[index] = totals.get(index, 0.0) + weight[index] * (cost.mean - shift)
                mass[index] = mass.get(index, 0.0) + weight[index]
        level = {index: totals[index] / mass[index] for index in totals}
        # The fixed ones move together, which is the same as moving everything else.
        offset = fmean([level[i] - fixed[i] for i in fixed], [mass[i] for i in fixed])
        level = {index: value - offset for index, value in level.items()} | dict(fixed)
        if moved < CONVERGED:
            break
    return level, shifts


def _bias(groups: Sequence[Group], noise: Mapping[int, float]) -> float:
    """What is left of the differences between repeated processes, once slices are allowed for."""
    counts = Counter(index for group in groups for index in group)
    freedom = counts.total() - len(counts) - len(groups) + 1
    if freedom < 1:
        return USUAL_BIAS
    weights = _weights(groups, noise, USUAL_BIAS)
    level, shifts = _fit(groups, weights, {BASELINE: 0.0})
    # Weighted, so that one erratic configuration does not set the figure for all.
    squares = mass = from_slices = count = 0.0
    for group, weight, shift in zip(groups, weights, shifts, strict=True):
        for index, cost in group.items():
            if counts[index] > 1:
                squares += weight[index] * (cost.mean - shift - level[index]) ** 2
                from_slices += weight[index] * noise[index] / cost.slices
                mass, count = mass + weight[index], count + 1
    seen = max(squares * count / freedom - from_slices, 0.0) / mass
    return math.sqrt(fmean([seen, USUAL_BIAS**2], [freedom, USUAL_BIAS_WEIGHT]))


def _weights(
    groups: Sequence[Group], noise: Mapping[int, float], bias: float
) -> list[dict[int, float]]:
    return [
        {index: 1 / (bias**2 + noise[index] / cost.slices) for index, cost in group.items()}
        for group in groups
    ]


def standings_of(groups: Iterable[Group], confirmed: Mapping[int, float] = {}) -> Standings:
    """`confirmed` gains are taken as they are, and the others are fitted around them."""
    groups = [group for group in groups if group]
    measured = {index for group in groups for index in group}
    if BASELINE not in measured:
        return Standings({})
    noise = _slice_variances(groups)
    bias = _bias(groups, noise)
    weights = _weights(groups, noise, bias)
    fixed = {index: -gain for index, gain in confirmed.items() if index in measured}
    level, shifts = _fit(groups, weights, {BASELINE: 0.0, **fixed})
    seen: dict[int, list[tuple[float, float, float]]] = {}
    for group, weight, shift in zip(groups, weights, shifts, strict=True):
        for index, cost in group.items():
            residual = cost.mean - shift - level[index]
            seen.setdefault(index, []).append((weight[index], residual, cost.mean - cost.typical))
    rows = {}
    for index, processes in seen.items():
        own, residuals, stalls = zip(*processes, strict=True)
        variance = 1 / sum(own)
        if len(own) > 1:  # some configurations differ from process to process far more than most
            variance = max(variance, fmean([r**2 for r in residuals], own) / (len(own) - 1))
        rows[index] = Standing(
            -level[index], variance, len(own), fmean(stalls, own), noise[index] ** 0.5
        )
    return Standings(rows, bias)


def groups_in(run: Run) -> list[Group]:
    """The whole race is one group, since its baseline lives through it. Other heats are fresh."""
    race = [piece for heat in run.heats("race").values() for piece in heat]
    fresh = [*run.heats("playoff").values(), *run.heats("confirm").values()]
    return [process_costs(slices, run.header.objective) for slices in (race, *fresh)]
