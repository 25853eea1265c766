"""What the schedule works on: a sweep's run, budget and standings, and a way to measure more.

There is one subclass for calls and commands, and one for services.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from cputune.analysis.limits import broken_limits
from cputune.analysis.summarise import clearly_gains, shown_standings
from cputune.engine.selection import policy
from cputune.engine.selection.time_shares import TimeShares
from cputune.engine.workers.contract import Budget
from cputune.records.entries import Added
from cputune.records.header import BASELINE, Candidate, Origin
from cputune.records.progress import Progress, Step
from cputune.records.run import Run
from cputune.records.verdict import Verdict
from cputune.settings.axes import label
from cputune.settings.axis import Configuration

Build = Callable[[Configuration, Origin], Candidate]
"""Resolves a configuration into its launches."""
Report = Callable[[Progress], None]


class Pairs(Protocol):
    """Measures one challenger against the baseline, in pairs of fresh processes."""

    @property
    def count(self) -> int | None:
        """How many pairs there will be, if that is fixed in advance."""

    def gains(self) -> list[float]:
        """The logarithm of the speedup in each pair that gave one."""

    def has_time(self) -> bool: ...

    def measure(self, number: int) -> None: ...


class Experiment(ABC):
    expects_no_gain = False
    """Whether the profile shows that settings hardly reach the work."""

    def __init__(self, run: Run, budget: Budget, build: Build, report: Report) -> None:
        self.run, self.budget, self.build = run, budget, build
        self._report, self._fraction = report, 0.0
        self._available_s = budget.left
        self._launched: dict[str, int] = {}
        for index, candidate in enumerate(run.candidates):
            self._launched.setdefault(candidate.launch_key, index)
        self.refit()

    @abstractmethod
    def time_shares(self) -> TimeShares: ...

    @abstractmethod
    def measure_playoff(self, indices: Sequence[int]) -> None:
        """Measure one fresh process of each row, and update the standings."""

    @abstractmethod
    def pairs(self, index: int) -> Pairs: ...

    @abstractmethod
    def outside_load(self) -> float:
        """How many CPUs other programs keep busy, if that matters; else 0."""

    @property
    def is_refining(self) -> bool:
        """Whether one of cputune's own rows clearly gains, so that little is left to decide."""
        return False

    def room(self) -> float:
        """How many more processes may be alive at once."""
        return math.inf

    def simpler_rows(self, index: int) -> list[int]:
        """Measured rows that should win in place of this one, unless shown to be slower."""
        return []

    def pair_deviation(self, index: int) -> float | None:
        """How much the log gain usually varies between pairs, if two or three pairs may decide."""
        return None

    def measure_baseline(self) -> None:  # noqa: B027 - optional
        """Called when no challenger is left to confirm."""

    def qualified(self, verdict: Verdict) -> Verdict:
        """The verdict, with whatever this kind of measurement adds to it or cannot support."""
        return verdict

    def advised_budget(self, verdict: Verdict, needed_s: float | None) -> float | None:
        """`needed_s` would finish the schedule. None means that more time would not help."""
        return needed_s

    def report(self, stage: Step, message: str, fraction: float = 0.0) -> None:
        spent = self.budget.spent / self.budget.seconds
        self._fraction = min(max(self._fraction, fraction, spent), 0.99)
        if (leader := self.leader()) is not None:
            speedup, row = math.exp(self.standings[leader].gain), self.run.candidates[leader]
            message = f"So far {speedup:.2f}x with {label(row.configuration)}. {message}"
        self._report(Progress(stage, message, self._fraction))

    def refit(self) -> None:
        """Work out the standings, and the limits that rows break, from the run."""
        self.standings, self.broken = shown_standings(self.run, {}), broken_limits(self.run)

    def usable(self) -> list[int]:
        """Challengers that were measured and may win."""
        out = self.run.failures().keys() | self.broken.keys()
        return [i for i in self.run.challengers() if i in self.standings and i not in out]

    def fastest(self) -> int:
        """The fastest challenger that may win, or the baseline if there is none."""
        return max(self.usable(), key=lambda index: self.standings[index].gain, default=BASELINE)

    def is_hopeless(self) -> bool:
        """Whether the race bears out a profile that expects no gain. Nothing is confirmed then."""
        best = self.fastest()
        is_tie = best != BASELINE and self.standings[best].gain < math.log(policy.KEEP_BELOW)
        return self.expects_no_gain and is_tie and not (self.untried() or self.broken)

    def leader(self) -> int | None:
        """The fastest challenger, if it is clearly ahead of the baseline."""
        best = self.fastest()
        return best if clearly_gains(self.run, self.standings, best) else None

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
            candidate = self.build(configuration, origin)
            key, next_index = candidate.launch_key, len(self.run.candidates)
            if candidate.launches and key not in self._launched and next_index - before != most:
                self._launched[key] = next_index
                self.run.add(Added(candidate))
            if candidate.launches and key in self._launched:
                rows.append(self.run.measured_as(self._launched[key]))
        return list(dict.fromkeys(rows))
