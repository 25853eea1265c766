"""Which configurations enter the next heat of the race."""

import math
from collections.abc import Sequence

from cputune.engine.calls import converted
from cputune.engine.calls.experiment import CallExperiment
from cputune.engine.selection import proposals
from cputune.engine.selection.policy import PROCESS_NOISE, WITHIN, complexity
from cputune.engine.selection.search import Search
from cputune.records.header import BASELINE, Candidate
from cputune.settings.axis import Configuration
from cputune.settings.launch import Launch

MAX_HEAT = 32
FIRST_HEAT = 8
# A search learns most from small heats, but fits its model again after each.
LEAST_HEAT, HEAT_SHARE = 2, 0.08
# When cputune chooses, this much of the race is kept for combining what paid.
COMBINING_SHARE = 0.3


def heat_size(tried: int, affordable: int) -> int:
    """How many rows enter a heat when there is no time to try them all."""
    wanted = max(LEAST_HEAT, int(HEAT_SHARE * tried)) if tried else FIRST_HEAT
    return min(wanted, MAX_HEAT, affordable if tried else max(affordable // 2, 1))


class Admission:
    def __init__(self, experiment: CallExperiment, waiting: list[int]) -> None:
        self._experiment, self._candidates = experiment, experiment.run.candidates
        self.waiting, self._library_axis = waiting, experiment.library_axis
        self._chooses = bool(experiment.later) or any(
            c.origin == "default" for c in self._candidates
        )
        self.later, self._base = experiment.later, BASELINE
        """The row that cputune's own changes are added to."""
        self._first_affordable = 0
        self._named = [
            i for i in experiment.run.challengers() if self._candidates[i].origin == "named"
        ]
        self._search: Search | None = None
        if waiting and not self._named:
            self._allow_for_outside_load(self._candidates[waiting[0]])

    def _allow_for_outside_load(self, likeliest: Candidate) -> None:
        """On a busy machine, the likeliest backend is first tried with fewer threads."""
        if likeliest.conversion and self._experiment.outside_load():
            fewer = proposals.with_fewer_threads([likeliest.configuration], self.later)
            self._add(self._experiment.include(fewer, "default"))

    def next_heat(self, affordable: int) -> list[int]:
        """The rows to start next. They stay in `waiting` until they have been started."""
        experiment = self._experiment
        if not experiment.usable():  # with no challenger there would be nothing to confirm
            affordable = max(affordable, 1)
        self._first_affordable = self._first_affordable or affordable
        is_half_over = bool(self._named) and affordable < self._first_affordable / 2
        if self.later and (not self.waiting or is_half_over):
            self._add_own_choice()
        if affordable < 1:
            return []
        self._add(
            experiment.include(
                proposals.thread_limits(self._candidates, experiment.run.readbacks()), "combined"
            )
        )
        if len(self.waiting) <= affordable * (1 - COMBINING_SHARE if self._chooses else 1):
            if not self.waiting:
                # Where a row costs seconds, only changes that paid by themselves are combined.
                is_costly = experiment.is_refining and experiment.bench.launcher.imports_are_costly
                least_gain = PROCESS_NOISE if is_costly and not self._named else proposals.HARMLESS
                self._combine(least_gain, min(affordable, FIRST_HEAT))
            if not self.waiting and self._chooses:
                again = proposals.named_again(
                    self._gains(), self._candidates, self._base_gain(), self._library_axis
                )
                self._add(experiment.include(again, "combined", min(affordable, FIRST_HEAT)))
            if not self._named:  # cputune's own rows are in order, the likeliest gain first.
                return self.waiting[:MAX_HEAT]
            # The simplest first, so that one which only spells another out is the repeat.
            return sorted(self.waiting[:MAX_HEAT], key=lambda i: complexity(self._candidates[i]))
        count = heat_size(len(experiment.usable()), affordable)
        self._combine(WITHIN, math.ceil(count / 2))
        named = [index for index in self.waiting if self._candidates[index].origin == "named"]
        others = [index for index in self.waiting if self._candidates[index].origin != "named"]
        if len(named) > max(affordable / 2, count):
            named = self._searched(math.ceil(count / 2) if others else count, affordable)
        return [*named[:MAX_HEAT], *others[: max(count - len(named), count // 2)]]

    def upcoming(self, first: Sequence[int] = ()) -> list[Launch]:
        """The launches that the race will probably ask for next, in order."""
        rows = [self._candidates[index] for index in (*first, *self.waiting[:MAX_HEAT])]
        likeliest = rows[0].configuration if rows else {}
        rows += [
            self._experiment.build({**likeliest, **change}, "default")
            for change in self._changes_for(likeliest)
        ]
        return [launch for row in rows for launch in row.launches]

    def _changes_for(self, best: Configuration) -> Sequence[Configuration]:
        is_converted = not self._named and self._library_axis in best
        return converted.worth_a_row(self.later) if is_converted else self.later

    def _add_own_choice(self) -> None:
        """Add cputune's own changes to the best of the first rows."""
        experiment = self._experiment
        gains = {BASELINE: 0.0} | {
            index: gain
            for index, gain in self._gains().items()
            if self._named or gain > PROCESS_NOISE  # or the winner would carry a useless change
        }
        best = max(gains, key=gains.__getitem__)
        named = self._candidates[best].configuration if best != BASELINE else {}
        seen = experiment.run.readbacks()[best]
        rows: list[Configuration] = [
            {**named, **change}
            for change in self._changes_for(named)
            if not proposals.spells_out(change, seen)
            and (self._named or not converted.is_beyond(experiment, best, change))
        ]
        if not (self._named or self._candidates[best].conversion):
            rows[:0] = proposals.with_fewer_threads(self._outrun_backends(), self.later)
        self._add(experiment.include(rows, "default"))
        self.later, self._base = (), best

    def _outrun_backends(self) -> list[Configuration]:
        """The rows with a converted model that ran correctly, or were stopped for being slow."""
        experiment = self._experiment
        stopped = [i for i, each in experiment.run.failures().items() if each.status == "too-slow"]
        rows = (self._candidates[index] for index in sorted([*experiment.usable(), *stopped]))
        return [row.configuration for row in rows if row.conversion]

    def _base_gain(self) -> float:
        """It is looked up each time, since every heat moves the estimates."""
        return self._experiment.standings[self._base].gain if self._base != BASELINE else 0.0

    def _gains(self) -> dict[int, float]:
        return {
            index: self._experiment.standings[index].gain for index in self._experiment.usable()
        }

    def _add(self, rows: list[int]) -> None:
        untried = set(self._experiment.untried()) - set(self.waiting)
        self.waiting[:0] = [index for index in rows if index in untried]

    def _combine(self, least_gain: float, most: int) -> None:
        if self._chooses:
            found = proposals.combinations(
                self._gains(), self._candidates, self._base_gain(), least_gain, self._library_axis
            )
            if not self._named:
                found = [proposals.without_idle_changes(each, self._launch_key) for each in found]
            self._add(self._experiment.include(found, "combined", most))

    def _launch_key(self, configuration: Configuration) -> str:
        return self._experiment.build(configuration, "combined").launch_key

    def _searched(self, count: int, affordable: int) -> list[int]:
        experiment, standings = self._experiment, self._experiment.standings
        if self._search is None:
            grid = {index: self._candidates[index] for index in self._named}
            self._search = Search(grid, experiment.run.header.machine, experiment.bench.random)
        usable, waiting = {BASELINE, *experiment.usable()}, set(self.waiting)
        gains: dict[int, float | None] = {}
        for index in (index for index in self._named if index not in waiting):
            row = experiment.run.measured_as(index)
            gains[index] = standings[row].gain if row in usable and row in standings else None
        return self._search.pick(gains, count, affordable)
