"""Confirmation: new pairs of processes, until the outcome is clear. Only this gives a verdict."""

import math
from collections.abc import Callable
from statistics import fmean, stdev

from cputune.analysis import stats
from cputune.analysis.costs import plain_cost
from cputune.engine import policy
from cputune.engine.contest import Contest
from cputune.records.entries import Slice
from cputune.records.header import BASELINE, Objective
from cputune.records.verdict import MIN_PAIRS, Estimate, Outcome

MAX_PAIRS = 40
# When the number of looks is fixed, later pairs are assumed to take this share of the fastest.
OPTIMISM = 0.8
# A gain that is certain still gets a few more pairs while its interval is wider than this.
NARROW = 1.25


def pair_gain(slices: list[Slice], index: int, objective: Objective) -> float:
    """The log of the baseline's cost over the challenger's, in one pair of processes."""
    costs = [
        plain_cost([s for s in slices if s.candidate == i], objective) for i in (BASELINE, index)
    ]
    return math.log(costs[0] / costs[1])


class Confirmation:
    """It can be interrupted and run again, and its figures can be read at any time."""

    def __init__(
        self,
        contest: Contest,
        index: int,
        share: float,
        is_clear: Callable[[Estimate], bool] | None = None,
    ) -> None:
        """`share` is its part of the 5% chance of error. `is_clear` asks another question."""
        self._is_clear = is_clear or self._gain_is_clear
        self._contest, self.index, self._share = contest, index, share
        self._gains: list[float] = []
        self._seconds: list[float] = []
        self._last = MAX_PAIRS
        self._rounds = contest.confirming_rounds(index)  # fixed, since pairs must be alike

    @property
    def pairs(self) -> int:
        return len(self._gains)

    @property
    def _alpha(self) -> float:
        return self._share * stats.level_at(self.pairs, MIN_PAIRS, self._last)

    @property
    def estimate(self) -> Estimate | None:
        return stats.t_estimate(self._gains, self._alpha) if self._gains else None

    @property
    def outcome(self) -> Outcome:
        """A baseline that breaks a limit loses to any row that does not."""
        if BASELINE in self._contest.broken:
            return "improved" if self.pairs >= MIN_PAIRS else "inconclusive"
        return policy.outcome_of(estimate) if (estimate := self.estimate) else "inconclusive"

    def _gain_is_clear(self, estimate: Estimate) -> bool:
        if self.outcome == "improved" and estimate.speedup > NARROW * (estimate.low or 0):
            return self.pairs >= 2 * MIN_PAIRS
        return self.outcome != "inconclusive"

    @property
    def is_finished(self) -> bool:
        estimate = self.estimate
        return estimate is not None and (self._is_clear(estimate) or self.pairs >= self._last)

    def pairs_needed(self) -> int | None:
        """About how many would give a clear outcome; None if the most that are taken would not."""
        if self.pairs < MIN_PAIRS:
            return 2 * MIN_PAIRS
        mean, deviation = fmean(self._gains), stdev(self._gains)
        room = max(mean - math.log(policy.IMPROVED_ABOVE), math.log(policy.KEEP_BELOW) - mean)
        alpha = self._share * stats.level_at(MAX_PAIRS, MIN_PAIRS, MAX_PAIRS)
        counts = range(self.pairs + 1, MAX_PAIRS + 1)
        return next((n for n in counts if stats.half_width(deviation, n, alpha) < room), None)

    def run(self, overtaken: Callable[[], bool]) -> None:
        """Until it is finished, the challenger fails, time is short or another row is ahead."""
        contest, budget = self._contest, self._contest.budget
        while not self.is_finished and min(self._seconds, default=0) < budget.left:
            began, done = budget.now(), 0.7 + 0.3 * self.pairs / (self.pairs + 3)
            message = f"Confirming in fresh processes, pair {self.pairs + 1}"
            contest.report("confirming", message, done)
            slices = contest.bench.fresh_heat([BASELINE, self.index], "confirm", self._rounds)
            if self.index not in contest.usable():
                return
            self._gains.append(pair_gain(slices, self.index, contest.run.header.objective))
            self._seconds.append(budget.now() - began)
            contest.pairs_s.append(self._seconds[-1])
            contest.learn(slices)
            if self.index in contest.broken:
                return
            if self.pairs == MIN_PAIRS:  # the clock alone fixes the number of later looks
                more = int(budget.left / (OPTIMISM * min(self._seconds)))
                self._last = min(MIN_PAIRS + max(more, 1), MAX_PAIRS)
            if self.pairs >= MIN_PAIRS and overtaken():
                return
