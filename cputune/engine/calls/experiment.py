"""The schedule's view of calls and commands, whose workers take turns in short slices."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean, median

from cputune.analysis.costs import plain_cost, process_costs
from cputune.analysis.limits import broken_limits
from cputune.analysis.standings import USUAL_BIAS, groups_in, standings_of
from cputune.engine.calls.bench import Bench
from cputune.engine.selection import policy
from cputune.engine.selection.experiment import Build, Experiment, Pairs, Report
from cputune.engine.selection.time_shares import TimeShares
from cputune.records.entries import Slice
from cputune.records.header import BASELINE, Objective
from cputune.records.verdict import Verdict
from cputune.settings.axis import Configuration


def pair_gain(slices: list[Slice], index: int, objective: Objective) -> float:
    """The log of the baseline's cost over the challenger's, in one pair of processes."""
    costs = [
        plain_cost([s for s in slices if s.candidate == i], objective) for i in (BASELINE, index)
    ]
    return math.log(costs[0] / costs[1])


class CallExperiment(Experiment):
    def __init__(
        self,
        bench: Bench,
        build: Build,
        report: Report = lambda progress: None,
        later: Sequence[Configuration] = (),
        library_axis: str | None = None,
    ) -> None:
        """`later` is cputune's own choice, to be tried on top of the best of the first rows."""
        super().__init__(bench.run, bench.budget, build, report)
        self.bench, self.later, self.library_axis = bench, later, library_axis
        bench.announce = partial(self.report, "starting")
        alone_s = bench.pace.call_s[BASELINE]  # first calls take turns
        self.starts_s = [alone_s + max(bench.pace.start_s - alone_s, 0) / bench.launcher.width]
        """Seconds for each worker started."""
        self.pairs_s: list[float] = []
        """Seconds for each pair of fresh processes."""

    def refit(self) -> None:
        self._groups = groups_in(self.run)
        self.learn([])

    def learn(self, fresh_heat: list[Slice]) -> None:
        """Update the standings with one more heat, which is cheaper than `refit`."""
        self._groups.append(process_costs(fresh_heat, self.run.header.objective))
        self.standings, self.broken = standings_of(self._groups), broken_limits(self.run)

    def measure_playoff(self, indices: Sequence[int]) -> None:
        self.learn(self.bench.fresh_heat(indices, "playoff", self.rounds(indices)))

    def pairs(self, index: int) -> Pairs:
        return _CallPairs(self, index)

    def outside_load(self) -> float:
        return self.bench.launcher.outside_load()

    def room(self) -> float:
        return self.bench.launcher.room()

    def qualified(self, verdict: Verdict) -> Verdict:
        """A first start may read from a cold disk, so confirmation's start-up times replace it."""
        readbacks = self.run.readbacks()
        for index, times_s in self.bench.ready_s.items():
            self.run.add(replace(readbacks[index], ready_s=median(times_s)))
        return verdict

    def rounds(self, indices: Collection[int], *, clear: bool = False) -> int:
        """For a heat of fresh processes."""
        pace, standings = self.bench.pace, self.standings
        noise = max((standings[i].slice_noise for i in indices if i in standings), default=0.0)
        noisy = (noise / max(standings.bias, USUAL_BIAS)) ** 2
        return min(pace.fresh_rounds(self.run.candidates[i], clear, noisy) for i in indices)

    def _is_clear(self, index: int) -> bool:
        return index != BASELINE and not policy.is_near_baseline(self.standings, index)

    def confirming_rounds(self, index: int) -> int:
        pair, pace = (BASELINE, index), self.bench.pace
        for_tail = max(pace.tail_rounds(i, self.run.candidates[i]) for i in pair)
        return max(self.rounds(pair, clear=self._is_clear(index)), for_tail)

    def time_shares(self) -> TimeShares:
        bench, start_s = self.bench, fmean(self.starts_s)
        best = self.fastest()
        slice_s = bench.round_s([BASELINE], "race")
        entrant_s = start_s + bench.pace.race_rounds(slice_s, start_s) * slice_s
        round_s = bench.round_s([BASELINE], "confirm") + bench.round_s([best], "confirm")
        pair_s = 2 * start_s + self.confirming_rounds(best) * round_s
        pair_s = fmean(self.pairs_s) if self.pairs_s else pair_s
        return TimeShares(self._available_s, entrant_s, pair_s, self._is_clear(best))


class _CallPairs:
    count = None

    def __init__(self, experiment: CallExperiment, index: int) -> None:
        self._experiment, self._index = experiment, index
        self._rounds = experiment.confirming_rounds(index)  # fixed, since pairs must be alike
        self._gains: list[float] = []
        self._quickest_s = math.inf

    def gains(self) -> list[float]:
        return self._gains

    def has_time(self) -> bool:
        return self._experiment.budget.left > (self._quickest_s if self._gains else 0)

    def measure(self, number: int) -> None:
        experiment, began = self._experiment, self._experiment.budget.now()
        slices = experiment.bench.fresh_heat([BASELINE, self._index], "confirm", self._rounds)
        if self._index in experiment.usable():
            self._gains.append(pair_gain(slices, self._index, experiment.run.header.objective))
            experiment.pairs_s.append(experiment.budget.now() - began)
            self._quickest_s = min(self._quickest_s, experiment.pairs_s[-1])
            experiment.learn(slices)
