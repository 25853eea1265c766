"""The schedule's view of calls and commands, whose workers take turns in short slices."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean, median

from cputune.analysis.costs import plain_cost, process_costs
from cputune.analysis.limits import broken_limits
from cputune.analysis.standings import groups_in, standings_of
from cputune.engine.calls.bench import Bench
from cputune.engine.calls.pace import CLEAR_ROUNDS
from cputune.engine.selection import policy
from cputune.engine.selection.experiment import Build, Experiment, Pairs, Report
from cputune.engine.selection.time_shares import TimeShares
from cputune.records.entries import HeatEnded, Resumed, Slice
from cputune.records.header import BASELINE, Objective
from cputune.records.verdict import FEWEST_PAIRS, MIN_PAIRS, Verdict
from cputune.settings.axis import Configuration

# When cputune chose the rows and one clearly gains, the play-off only settles the last few percent.
# It then gets this share of the budget, and the verdict names the rivals that are left.
CLEAR_PLAYOFF_SHARE = 0.025
# Two or three pairs are judged as if processes differed by at least this much.
CAUTIOUS_BIAS = 0.04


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
        bench.starter.announce = partial(self.report, "starting")
        alone_s = bench.pace.call_s[BASELINE]  # first calls take turns
        self.starts_s = [alone_s + max(bench.pace.start_s - alone_s, 0) / bench.launcher.width]
        """Seconds for each worker started."""
        self._playoff_s = 0.0
        self._playoff_processes = 0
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
        began = self.budget.now()
        self.learn(self.bench.fresh_heat(indices, "playoff", self.rounds(indices)))
        self._playoff_s += self.budget.now() - began
        self._playoff_processes += len(indices)

    def simpler_rows(self, index: int) -> list[int]:
        """Rows with only some of its changes, so that none rides along by luck."""
        own, rows = self.run.candidates[index].configuration.items(), self.run.candidates
        parts = [other for other in self.usable() if rows[other].configuration.items() < own]
        return [i for i in parts if policy.complexity(rows[i]) < policy.complexity(rows[index])]

    def pair_deviation(self, index: int) -> float | None:
        if self.run.header.question != "sweep" or "p99" in self.run.header.limits:
            return None
        bias = max(self.standings.bias, CAUTIOUS_BIAS)
        noise = sum(self.standings[i].slice_noise ** 2 for i in (BASELINE, index))
        return math.sqrt(2 * bias**2 + noise / self.confirming_rounds(index))

    def pairs(self, index: int) -> Pairs:
        long_calls, affordable_s = self.bench.long_calls, self.budget.left / (FEWEST_PAIRS + 1)
        if (spare_s := affordable_s - self._pair_s(index)) < 0:
            long_calls.skip_baseline_warm_up(index, affordable_s)
        else:
            long_calls.limit_baseline(spare_s)
        return _CallPairs(self, index)

    def outside_load(self) -> float:
        return self.bench.launcher.outside_load()

    def room(self) -> float:
        return self.bench.launcher.room()

    def qualified(self, verdict: Verdict) -> Verdict:
        """A first start may read from a cold disk, and a fork's figures are estimates.

        So the start-up time and the memory of the processes in confirmation replace them.
        """
        readbacks = self.run.readbacks()
        for index, start_ups in self.bench.start_ups.items():
            ready_s, peak_bytes = map(median, zip(*start_ups, strict=True))
            if "memory" in self.run.header.limits:  # The limit has been judged already.
                peak_bytes = readbacks[index].peak_bytes
            self.run.add(replace(readbacks[index], ready_s=ready_s, peak_bytes=int(peak_bytes)))
        return verdict

    def advised_budget(self, verdict: Verdict, needed_s: float | None) -> float | None:
        is_brief = verdict.improved and not self.untried() and self.is_refining
        return None if is_brief else needed_s

    def rounds(self, indices: Collection[int], *, clear: bool = False) -> int:
        """For a heat of fresh processes."""
        pace, standings = self.bench.pace, self.standings
        noise = max((standings[i].slice_noise for i in indices if i in standings), default=0.0)
        noisy = (noise / policy.tolerable_noise(standings, indices)) ** 2
        return min(pace.fresh_rounds(self.run.candidates[i], clear, noisy) for i in indices)

    def _is_clear(self, index: int) -> bool:
        return index != BASELINE and not policy.is_near_baseline(self.standings, index)

    def _pairs_needed(self, index: int) -> int | None:
        """None if it is in doubt whether the row gains or loses."""
        return policy.pairs_for(self.standings[index].gain) if self._is_clear(index) else None

    def confirming_rounds(self, index: int) -> int:
        pair, pace = (BASELINE, index), self.bench.pace
        for_tail = max(pace.tail_rounds(i, self.run.candidates[i]) for i in pair)
        # Fewer pairs get more rounds each, so that a rare stall still has the time to show.
        rounds = self.rounds(pair, clear=self._is_clear(index))
        if rounds >= CLEAR_ROUNDS:
            rounds = rounds * MIN_PAIRS // (self._pairs_needed(index) or MIN_PAIRS)
        return max(rounds, for_tail)

    def _pair_s(self, index: int) -> float:
        """About how long a pair of new interpreters takes to start, warm up and be timed."""
        bench, pace, pair = self.bench, self.bench.pace, (BASELINE, index)
        first_s = {BASELINE: pace.start_s - pace.setup_s} if pace.warms_up else {}
        if pace.warms_up:
            first_s[index] = first_s[BASELINE] + pace.call_s.get(index, 0.0) - pace.call_s[BASELINE]
        warming_s = sum(
            max(first_s.get(i, 0.0), 0.0) for i in pair if not bench.long_calls.skips_warm_up(i)
        )
        timing_s = self.confirming_rounds(index) * sum(bench.round_s([i], "confirm") for i in pair)
        return pace.setup_s * 2 / min(bench.launcher.width, 2) + warming_s + timing_s

    @property
    def is_refining(self) -> bool:
        is_chosen = any(candidate.origin == "default" for candidate in self.run.candidates)
        return is_chosen and self.leader() is not None and not self.run.all(Resumed)

    def _playoff_left_s(self) -> float:
        if not self.is_refining:
            return math.inf
        return CLEAR_PLAYOFF_SHARE * self.budget.seconds - self._playoff_s

    def time_shares(self) -> TimeShares:
        bench, start_s, best = self.bench, fmean(self.starts_s), self.fastest()
        slice_s = bench.round_s([BASELINE], "race")
        entrant_s = start_s + bench.pace.race_rounds(slice_s, start_s) * slice_s
        pair_s = fmean(self.pairs_s) if self.pairs_s else self._pair_s(best)
        is_forked = bench.launcher.imports_are_costly
        process_s = median(self.starts_s) if is_forked else self.starts_s[0]
        process_s += self.rounds([best]) * bench.round_s([best], "playoff")
        if self._playoff_processes:
            process_s = self._playoff_s / self._playoff_processes
        return TimeShares(
            self._available_s,
            entrant_s,
            pair_s,
            self._pairs_needed(best),
            process_s=process_s,
            playoff_s=self._playoff_left_s(),
        )


class _CallPairs:
    count = None

    def __init__(self, experiment: CallExperiment, index: int) -> None:
        self._experiment, self._index = experiment, index
        self._rounds = experiment.confirming_rounds(index)  # fixed, since pairs must be alike
        run, ended = experiment.run, {entry.heat for entry in experiment.run.all(HeatEnded)}
        self._gains = [  # `Result.resume` goes on from the pairs that there are
            pair_gain(slices, index, run.header.objective)
            for heat, slices in run.heats("confirm").items()
            if heat in ended and {piece.candidate for piece in slices} == {BASELINE, index}
        ]
        self._quickest_s = math.inf

    def gains(self) -> list[float]:
        return self._gains

    def has_time(self) -> bool:
        return self._experiment.budget.left > (
            self._quickest_s if self._quickest_s < math.inf else 0
        )

    def measure(self, number: int) -> None:
        experiment, began = self._experiment, self._experiment.budget.now()
        slices = experiment.bench.fresh_heat(
            [BASELINE, self._index], "confirm", self._rounds, is_repeated=number < FEWEST_PAIRS - 1
        )
        if self._index in experiment.usable():
            self._gains.append(pair_gain(slices, self._index, experiment.run.header.objective))
            experiment.pairs_s.append(experiment.budget.now() - began)
            self._quickest_s = min(self._quickest_s, experiment.pairs_s[-1])
            experiment.run.add(HeatEnded(slices[0].heat))
            experiment.learn(slices)
