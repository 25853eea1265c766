"""Confirmation: fresh processes, added until the outcome is clear. Only this gives a verdict."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from cputune.analysis import stats
from cputune.engine.bench import Bench
from cputune.engine.race import CLOSE, LARGE_GAIN
from cputune.records.entries import Slice, Stage
from cputune.records.header import BASELINE, Candidate
from cputune.records.verdict import Estimate, Outcome
from cputune.settings.launch import Launch, most_threads
from cputune.settings.variables import TUNING_VARIABLES

IMPROVED_ABOVE = 1.02
KEEP_BELOW = 1.05
# The data is judged after each pair of processes in this range.
MIN_PAIRS, MAX_PAIRS = 4, 40
# When the number of looks is fixed, later pairs are assumed to take this share of the fastest.
OPTIMISM = 0.8
# A gain that is certain still gets a few more pairs while its interval is wider than this.
NARROW = 1.15
MAX_FINALISTS = 3
TIE = 0.015
VARIABLES_PAIRS = 4


def outcome_of(estimate: Estimate) -> Outcome:
    if estimate.low is not None and estimate.low > IMPROVED_ABOVE:
        return "improved"
    return "keep" if estimate.high is not None and estimate.high < KEEP_BELOW else "inconclusive"


def simplest(
    speedups: Mapping[int, float], candidates: Sequence[Candidate], tie: float = TIE
) -> int:
    """The best; among ties, the one with the fewest changes and then the fewest CPUs."""

    def complexity(index: int) -> tuple[float, ...]:
        launches, configuration = candidates[index].launches, candidates[index].configuration
        first = launches[0]
        options = [value for value in first.options.values() if value is not False]
        changes = len(first.variables) + bool(first.cpus) + len(options) + len(launches)
        cpus = (most_threads(configuration) or math.inf) * len(launches)
        return changes, cpus, -speedups[index]

    top = max(speedups.values())
    return min((i for i, gain in speedups.items() if math.log(top / gain) <= tie), key=complexity)


def choose_finalists(speedups: Mapping[int, float], candidates: Sequence[Candidate]) -> list[int]:
    """One, unless the gain is so small that a lucky process could be hiding the real leader."""
    ranked = sorted(speedups, key=lambda index: -speedups[index])
    top = speedups[ranked[0]]
    if top >= LARGE_GAIN or top <= IMPROVED_ABOVE:
        return [simplest(speedups, candidates)]
    floor = max(top * math.exp(-CLOSE), IMPROVED_ABOVE)
    close = {index: speedups[index] for index in ranked if speedups[index] >= floor}
    return list(dict.fromkeys([ranked[0], simplest(close, candidates), *close]))[:MAX_FINALISTS]


def fresh_gains(
    bench: Bench,
    indices: Sequence[int],
    stage: Stage,
    launches: Mapping[int, tuple[Launch, ...]] | None = None,
) -> dict[int, float]:
    """Log gains over the baseline, from one new process of each."""
    order = bench.random.sample([BASELINE, *indices], len(indices) + 1)
    workers, heat = bench.start(order, launches=launches), bench.new_heat()
    slices: list[Slice] = []
    for number in range(min(bench.pace.confirm_rounds(bench.candidates[i]) for i in order)):
        slices += bench.round(workers, stage, heat, number)
    objective = bench.run.header.objective
    costs = {
        index: stats.process_cost([s for s in slices if s.candidate == index], objective)
        for index in workers
    }
    bench.dismiss(workers, workers)
    return {i: math.log(costs[BASELINE] / cost) for i, cost in costs.items() if i != BASELINE}


class Confirmation:
    """Its figures can be read at any time, also after `run` was cut short."""

    def __init__(self, bench: Bench, finalists: Sequence[int], share: float) -> None:
        """`share` is its part of the sweep's 5% chance of error."""
        self._bench = bench
        self._live = list(finalists)
        self._gains: dict[int, list[float]] = {index: [] for index in finalists}
        self._left: dict[int, Estimate] = {}
        self._alpha, self._share = stats.ALPHA, share
        self.pairs = 0

    def run(self) -> None:
        bench, last = self._bench, MAX_PAIRS
        seconds: list[float] = []
        while self._live and self.pairs < last:
            began, arms = bench.budget.now(), len(self._live) + 1
            if seconds and seconds[-1] * arms > bench.budget.left:
                return
            done = 0.6 + 0.4 * self.pairs / (self.pairs + 3)
            bench.report(
                "confirming", f"Confirming in fresh processes, pair {self.pairs + 1}", done
            )
            gains = fresh_gains(bench, self._live, "confirm")
            self._live = [index for index in self._live if index in gains]
            for index, gain in gains.items():
                self._gains[index].append(gain)
            self.pairs += 1
            seconds.append((bench.budget.now() - began) / arms)
            if self.pairs == MIN_PAIRS:
                # The clock alone fixes the number of looks, before the first one is taken.
                more = int(bench.budget.left / (OPTIMISM * 2 * min(seconds)))
                last = min(MIN_PAIRS + more, MAX_PAIRS)
                self._alpha = stats.level_per_look(MIN_PAIRS, last)
            if self.pairs >= MIN_PAIRS and self._live and self._look():
                return

    def _look(self) -> bool:
        """Whether the outcome is clear. Finalists that could at best tie with the leader leave."""
        estimates = self.estimates()
        leader = max(self._live, key=lambda index: estimates[index].speedup)
        if outcome_of(best := estimates[leader]) == "improved":
            return best.speedup < NARROW * (best.low or 0) or self.pairs >= 2 * MIN_PAIRS
        for index in [index for index in self._live if index != leader]:
            ahead = [a - b for a, b in zip(self._gains[index], self._gains[leader], strict=True)]
            if fmean(ahead) + stats.standard_error(ahead) < TIE:
                self._live.remove(index)
                self._left[index] = estimates[index]
        return all(outcome_of(estimates[index]) == "keep" for index in self._live)

    def estimates(self) -> dict[int, Estimate]:
        alpha = self._share * self._alpha / len(self._gains)
        live = {i: stats.t_estimate(self._gains[i], alpha) for i in self._live if self._gains[i]}
        return self._left | live

    def best(self) -> int | None:
        estimates = {i: e for i, e in self.estimates().items() if i in self._live}
        improved = {i: e.speedup for i, e in estimates.items() if outcome_of(e) == "improved"}
        if improved:
            return simplest(improved, self._bench.candidates)
        return max(estimates, key=lambda index: estimates[index].speedup, default=None)


def variables_alone(bench: Bench, winner: int) -> Estimate | None:
    """The gain from the part of the winner that an env file carries, if that is only a part."""
    candidate = bench.candidates[winner]
    part = candidate.launches[0].variables_alone()
    if candidate.launches == (part,) or len(candidate.launches) > 1 or not part.variables:
        return None
    shared = set(candidate.runtimes) & set(bench.candidates[BASELINE].runtimes)
    if not shared and part.variables.keys() <= TUNING_VARIABLES - {"LD_PRELOAD"}:
        return None  # they are meant for a library that the baseline does not use
    gains = []
    for pair in range(VARIABLES_PAIRS):
        began = bench.budget.now()
        bench.report("confirming", f"Measuring the env file alone, pair {pair + 1}")
        if not (gain := fresh_gains(bench, [winner], "variables", {winner: (part,)})):
            return None
        gains.append(gain[winner])
        if (VARIABLES_PAIRS - len(gains)) * (bench.budget.now() - began) > bench.budget.left:
            return None
    return stats.t_estimate(gains)
