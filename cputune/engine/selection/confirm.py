"""Confirmation: new pairs of processes, until the outcome is clear. Only this gives a verdict."""

import math
from collections.abc import Callable
from statistics import fmean, stdev

from cputune.analysis import stats
from cputune.engine.selection import policy
from cputune.engine.selection.experiment import Experiment
from cputune.records.header import BASELINE
from cputune.records.verdict import FEWEST_PAIRS, MIN_PAIRS, Estimate, Outcome

MAX_PAIRS = 40
# To bound the number of pairs left, each is assumed to take this share of the quickest one's time.
OPTIMISM = 0.8
# A gain that is certain still gets a few more pairs while its interval is wider than this,
# and while they all take less than this share of the budget.
NARROW, NARROWING_SHARE = 1.25, 0.05


class Confirmation:
    """One challenger's confirmation. It can be paused, and its figures read, after any pair."""

    def __init__(
        self,
        experiment: Experiment,
        index: int,
        share: float,
        is_clear: Callable[[Estimate], bool] | None = None,
    ) -> None:
        """`share` is its part of the 5% chance of error. `is_clear` replaces the stopping rule."""
        self._is_clear = is_clear or self._gain_is_clear
        self._experiment, self.index, self._share = experiment, index, share
        self._pairs = experiment.pairs(index)
        self._seconds: list[float] = []
        self._earlier = self.pairs
        self._deviation = experiment.pair_deviation(index)
        self._raced = [experiment.standings[index].gain]
        self._first, self._last = self._pairs.count or MIN_PAIRS, self._pairs.count or MAX_PAIRS
        """The outcome is looked at after each pair from the first of these to the last."""
        self._earliest = FEWEST_PAIRS if self._deviation else self._first

    @property
    def pairs(self) -> int:
        return len(self._pairs.gains())

    @property
    def estimate(self) -> Estimate | None:
        if self._deviation and 0 < self.pairs < MIN_PAIRS:
            alpha = self._share * stats.EARLY_ALPHA
            # Calls that were cut short say nothing against the larger gain of the race.
            remarks = self._experiment.run.remarks(None)
            raced = [] if any(each.kind == "baseline-stopped" for each in remarks) else self._raced
            return stats.moderated_estimate(self._pairs.gains(), self._deviation, alpha, raced)
        alpha = self._share * stats.level_at(self.pairs, self._first, self._last)
        return stats.t_estimate(gains, alpha) if (gains := self._pairs.gains()) else None

    @property
    def outcome(self) -> Outcome:
        """A baseline that breaks a limit loses to any row that does not."""
        if BASELINE in self._experiment.broken:
            return "improved" if self.pairs >= MIN_PAIRS else "inconclusive"
        if self.pairs < min(self._earliest, MIN_PAIRS) or not (estimate := self.estimate):
            return "inconclusive"
        return policy.outcome_of(estimate)

    def _gain_is_clear(self, estimate: Estimate) -> bool:
        if self.outcome == "improved" and estimate.speedup > NARROW * (estimate.low or 0):
            with_another_s = sum(self._seconds) + max(self._seconds, default=0.0)
            is_costly = with_another_s > NARROWING_SHARE * self._experiment.budget.seconds
            return is_costly or self.pairs >= 2 * MIN_PAIRS
        return self.outcome != "inconclusive"

    @property
    def is_finished(self) -> bool:
        estimate, measured = self.estimate, self._earlier + len(self._seconds)
        is_clear = measured >= self._earliest and estimate is not None and self._is_clear(estimate)
        return is_clear or measured >= self._last

    def pairs_missing(self) -> int | None:
        """About how many more would give a clear outcome; None if even MAX_PAIRS would not."""
        if self.outcome != "inconclusive":
            return 0
        if self.pairs < MIN_PAIRS:
            return 2 * MIN_PAIRS - self.pairs
        mean, deviation = fmean(gains := self._pairs.gains()), stdev(gains)
        room = max(mean - math.log(policy.IMPROVED_ABOVE), math.log(policy.KEEP_BELOW) - mean)
        alpha = self._share * stats.level_at(MAX_PAIRS, MIN_PAIRS, MAX_PAIRS)
        counts = range(self.pairs + 1, MAX_PAIRS + 1)
        enough = (n for n in counts if stats.half_width(deviation, n, alpha) < room)
        return next((n - self.pairs for n in enough), None)

    def run(self, overtaken: Callable[[], bool]) -> None:
        """Until it is finished, the challenger fails, time is short or another row is ahead."""
        experiment, budget = self._experiment, self._experiment.budget
        while not self.is_finished and self._pairs.has_time():
            began, number = budget.now(), self._earlier + len(self._seconds)
            message = f"Confirming in fresh processes, pair {number + 1}"
            experiment.report("confirming", message, 0.7 + 0.3 * number / (number + 3))
            self._pairs.measure(number)
            self._seconds.append(budget.now() - began)
            if self.index not in experiment.usable():
                return
            if self.pairs == MIN_PAIRS and not self._pairs.count:
                # The clock alone fixes the number of later looks, so the data cannot bias it.
                more = int(budget.left / (OPTIMISM * min(self._seconds)))
                self._last = min(MIN_PAIRS + max(more, 1), MAX_PAIRS)
            if self.pairs >= self._first and overtaken():
                return
