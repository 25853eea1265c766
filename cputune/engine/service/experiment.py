"""The schedule's view of a service, whose servers are started and loaded one at a time."""

import math
from collections.abc import Sequence
from dataclasses import replace

from cputune.analysis import capacity
from cputune.analysis.service import mostly_waits, rates_held, why_none_fits
from cputune.analysis.service_levels import by_candidate, levels, reported_rate
from cputune.engine.selection import policy
from cputune.engine.selection.experiment import Build, Experiment, Pairs, Report
from cputune.engine.selection.time_shares import TimeShares
from cputune.engine.service.bench import LEAST_LOAD_S, ServiceBench
from cputune.engine.service.trial_rates import pair_count
from cputune.records.header import BASELINE
from cputune.records.load import WORKERS, Trial
from cputune.records.progress import Step
from cputune.records.verdict import MIN_PAIRS, Verdict
from cputune.settings.axes import ALLOCATOR

# Confirmation keeps this share of the budget, as a reported rate needs many requests.
CONFIRM_SHARE = 0.55
# A server in the play-off is loaded this many times as long as one in the race.
PLAYOFF_FACTOR = 2
# A confirmed row gets about this share of the budget as load, and needs requests to spare.
LOAD_SHARE, SPARE_REQUESTS = 0.2, 2


class ServiceExperiment(Experiment):
    def __init__(self, bench: ServiceBench, build: Build, report: Report) -> None:
        super().__init__(bench.run, bench.budget, build, report)
        self.bench, self._playoffs = bench, 0

    def report(self, stage: Step, message: str, fraction: float = 0.0) -> None:
        """The sweep always uses its whole budget, so the clock alone shows its progress."""
        super().report(stage, message)

    def time_shares(self) -> TimeShares:
        best = self.fastest()
        starts_s, load_s = self.bench.starts_s([BASELINE, best]), self.bench.race_load_s
        reserved_s = max(CONFIRM_SHARE * self.budget.seconds, MIN_PAIRS * (starts_s + 2 * load_s))
        pair_s = starts_s + 2 * PLAYOFF_FACTOR * load_s
        return TimeShares(self._available_s, starts_s / 2 + load_s, pair_s, reserved_s=reserved_s)

    def least_confirmation_s(self) -> float:
        """The fewest pairs, with just enough load to show a rate for each of the two rows."""
        rows, found = [BASELINE, self.fastest()], levels(self.run)
        requests = SPARE_REQUESTS * capacity.FEWEST_REQUESTS
        loads_s = [requests / math.exp(found[row].log_rate) for row in rows if row in found]
        load_s = max(sum(loads_s), 2 * MIN_PAIRS * self.bench.race_load_s)
        return min(
            MIN_PAIRS * self.bench.starts_s(rows) + load_s, self.time_shares().confirmation_s
        )

    def usable(self) -> list[int]:
        """Where a server mostly waits, an allocator could lead the same layout only by chance."""
        rows, candidates = super().usable(), self.run.candidates
        layouts = [candidates[index].configuration for index in rows]

        def is_chance(index: int) -> bool:
            settings = dict(candidates[index].configuration)
            has_twin = settings.pop(ALLOCATOR.name, None) and settings in layouts
            return bool(has_twin) and mostly_waits(self.run, index)

        return [index for index in rows if not is_chance(index)]

    def measure_playoff(self, indices: Sequence[int]) -> None:
        load_s = PLAYOFF_FACTOR * self.bench.race_load_s
        self.bench.measure(dict.fromkeys(indices, load_s), "playoff", self._playoffs)
        self._playoffs += 1
        self.refit()

    def pairs(self, index: int) -> Pairs:
        return _ServerPairs(self, [BASELINE, index])

    def outside_load(self) -> float:
        return self.bench.servers.outside_load()

    def simpler_rows(self, index: int) -> list[int]:
        """Rows with only some of its settings, and near ties that just have fewer workers."""
        own, found = self.run.candidates[index].configuration, []
        for other in self.usable():
            settings = self.run.candidates[other].configuration
            ties = self.standings[index].gain - self.standings[other].gain <= policy.WITHIN
            is_smaller = self.bench.workers(other) < self.bench.workers(index)
            if settings.items() < own.items() or (
                ties and is_smaller and settings | {WORKERS: own[WORKERS]} == own
            ):
                found.append(other)
        return found

    def measure_baseline(self) -> None:
        """Its rate is wanted even when there is nothing to compare it with."""
        alone = _ServerPairs(self, [BASELINE])
        for number in range(alone.count):
            if alone.has_time():
                self.report("confirming", f"Measuring the baseline, server {number + 1}")
                alone.measure(number)

    def qualified(self, verdict: Verdict) -> Verdict:
        """A row is recommended only together with a rate at which it was shown to hold."""
        recommended = verdict.candidate if verdict.improved and verdict.candidate else BASELINE
        if verdict.outcome == "none-fits":
            return verdict.remarking(*why_none_fits(self.run))
        if reported_rate(self.run, recommended) is None:
            verdict = replace(verdict, outcome="inconclusive")
        return verdict.remarking(*rates_held(self.run, verdict))

    def advised_budget(self, verdict: Verdict, needed_s: float | None) -> float | None:
        """More time means longer trials, which help any row that does not stall."""
        run, best = self.run, verdict.candidate or BASELINE
        trials, found = by_candidate(run, Trial), levels(run)
        steady = {i for i in found.keys() & {best, BASELINE} if not capacity.stalls(trials[i])}
        unshown = [index for index in steady if reported_rate(run, index) is None]
        is_open = needed_s or (verdict.outcome == "inconclusive" and verdict.candidate)
        if not (unshown or self.untried() or (is_open and best in steady)):
            return None
        requests = SPARE_REQUESTS * capacity.FEWEST_REQUESTS
        loads_s = [requests / math.exp(found[index].log_rate) / LOAD_SHARE for index in unshown]
        return float(math.ceil(max(2 * self.budget.seconds, needed_s or 0, *loads_s) / 10) * 10)


class _ServerPairs:
    """A number of pairs that is fixed in advance, and that share the rest of the budget."""

    def __init__(self, experiment: ServiceExperiment, rows: list[int]) -> None:
        self._experiment, self._rows, self._bench = experiment, rows, experiment.bench
        self.count = pair_count(
            experiment.run, rows, experiment.budget.left, self._bench.starts_s(rows)
        )
        self._trials: list[dict[int, list[Trial]]] = []

    def _loaded(self) -> set[int]:
        """A row that holds no rate is only probed."""
        return levels(self._experiment.run).keys() & self._rows

    def gains(self) -> list[float]:
        """Against a baseline that holds no rate, these are the logarithms of the rates."""
        has_rate, index = BASELINE in self._loaded(), self._rows[-1]
        return [
            capacity.log_capacity(pair[index])
            - (capacity.log_capacity(pair[BASELINE]) if has_rate else 0)
            for pair in self._trials
            if pair[index] and (pair[BASELINE] or not has_rate)
        ]

    def has_time(self) -> bool:
        return bool(self._loaded()) and self._bench.starts_s(self._rows) < self._bench.budget.left

    def measure(self, number: int) -> None:
        bench, loaded = self._bench, self._loaded()
        # A tenth of a pair's time is left over, since a pair that the deadline cuts short is lost.
        spare_s = bench.budget.left / (self.count - number + 0.1) - bench.starts_s(self._rows)
        loads_s = {
            index: max(spare_s / len(loaded) if index in loaded else 0, LEAST_LOAD_S)
            for index in (self._rows[::-1] if number % 2 else self._rows)
        }
        self._trials.append(bench.measure(loads_s, "confirm", number))
        self._experiment.refit()
