"""What the stages of one sweep share: its bench, its standings, its time and its progress."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from statistics import fmean

from cputune.analysis.costs import process_costs
from cputune.analysis.limits import broken_limits
from cputune.analysis.standings import USUAL_BIAS, Group, Standings, groups_in, standings_of
from cputune.engine import policy
from cputune.engine.bench import Bench
from cputune.engine.timeplan import TimePlan
from cputune.records.entries import Added, Slice
from cputune.records.header import BASELINE, Candidate, Origin
from cputune.records.progress import Progress, Step
from cputune.settings.axis import Configuration

Build = Callable[[Configuration, Origin], Candidate]
"""Resolves a configuration into its launches."""


def launch_key(candidate: Candidate) -> str:
    launches = [(one.variables, one.cpus, one.options) for one in candidate.launches]
    return json.dumps(launches, sort_keys=True)


class Contest:
    def __init__(
        self,
        bench: Bench,
        build: Build,
        report: Callable[[Progress], None] = lambda progress: None,
        later: Sequence[Configuration] = (),
    ) -> None:
        """`later` is cputune's own choice, to be tried on top of the best of the first rows."""
        self.later = later
        bench.announce = partial(self.report, "starting")
        self.bench, self.run, self.budget = bench, bench.run, bench.budget
        self._build, self._report, self._fraction = build, report, 0.0
        self._available_s = bench.budget.left
        self._launched: dict[str, int] = {}
        for index, candidate in enumerate(self.run.candidates):
            self._launched.setdefault(launch_key(candidate), index)
        alone_s = bench.pace.call_s[BASELINE]  # first calls take turns
        self.starts_s = [alone_s + max(bench.pace.start_s - alone_s, 0) / bench.crew.width]
        """Seconds for each worker started."""
        self.pairs_s: list[float] = []
        """Seconds for each pair of fresh processes."""
        self._groups: list[Group] = []
        self.standings = Standings({})
        self.broken: dict[int, str] = {}
        """The limits that rows break."""
        self.refit()

    def report(self, stage: Step, message: str, fraction: float = 0.0) -> None:
        spent = self.budget.spent / self.budget.seconds
        self._fraction = min(max(self._fraction, fraction, spent), 0.99)
        self._report(Progress(stage, message, self._fraction))

    def refit(self) -> None:
        self._groups = groups_in(self.run)
        self.standings, self.broken = standings_of(self._groups), broken_limits(self.run)

    def learn(self, fresh_heat: list[Slice]) -> None:
        self._groups.append(process_costs(fresh_heat, self.run.header.objective))
        self.standings, self.broken = standings_of(self._groups), broken_limits(self.run)

    def usable(self) -> list[int]:
        """Challengers that were measured and may win."""
        out = self.run.failures().keys() | self.broken.keys()
        return [i for i in self.run.challengers() if i in self.standings and i not in out]

    def rivals(self, chosen: int) -> list[int]:
        return policy.rivals(self.standings, self.usable(), chosen, BASELINE not in self.broken)

    def untried(self) -> list[int]:
        failed = self.run.failures()
        return [i for i in self.run.challengers() if i not in self.standings and i not in failed]

    def include(
        self, configurations: Iterable[Configuration], origin: Origin, most: int | None = None
    ) -> list[int]:
        """The rows that run these configurations, of which at most `most` are new."""
        rows, before = [], len(self.run.candidates)
        for configuration in configurations:
            candidate = self._build(configuration, origin)
            key, next_index = launch_key(candidate), len(self.run.candidates)
            if candidate.launches and key not in self._launched and next_index - before != most:
                self._launched[key] = next_index
                self.run.add(Added(candidate))
            if candidate.launches and key in self._launched:
                twin = self.run.candidates[self._launched[key]].same_as
                rows.append(self._launched[key] if twin is None else twin)
        return list(dict.fromkeys(rows))

    def rounds(self, indices: Collection[int], *, clear: bool = False) -> int:
        """For a heat of fresh processes."""
        pace, standings = self.bench.pace, self.standings
        noise = max((standings[i].slice_noise for i in indices if i in standings), default=0.0)
        noisy = (noise / max(standings.bias, USUAL_BIAS)) ** 2
        return min(pace.fresh_rounds(self.run.candidates[i], clear, noisy) for i in indices)

    def confirming_rounds(self, index: int) -> int:
        pair, pace = (BASELINE, index), self.bench.pace
        clear = index != BASELINE and not policy.is_near_baseline(self.standings, index)
        for_tail = max(pace.tail_rounds(i, self.run.candidates[i]) for i in pair)
        return max(self.rounds(pair, clear=clear), for_tail)

    def plan(self) -> TimePlan:
        bench, start_s = self.bench, fmean(self.starts_s)
        best, clear = BASELINE, False
        if usable := self.usable():
            best = max(usable, key=lambda index: self.standings[index].gain)
            clear = not policy.is_near_baseline(self.standings, best)
        slice_s = bench.round_s([BASELINE], "race")
        entrant_s = start_s + bench.pace.race_rounds(slice_s, start_s) * slice_s
        round_s = bench.round_s([BASELINE], "confirm") + bench.round_s([best], "confirm")
        pair_s = 2 * start_s + self.confirming_rounds(best) * round_s
        return TimePlan(self._available_s, entrant_s, fmean(self.pairs_s or [pair_s]), clear)
