"""The answer of a sweep."""

from dataclasses import dataclass, field
from typing import Literal

from cputune.records.header import Objective
from cputune.settings.axes import label
from cputune.settings.axis import Value

Outcome = Literal["improved", "keep", "inconclusive", "unconfirmed"]

MIN_PAIRS = 4
"""No verdict of "improved" or "keep" rests on fewer pairs of fresh processes."""
NOT_CHECKED = "output not checked"

_BETTER: dict[Objective, str] = {
    "latency": "faster than",
    "p99": "faster at the 99th percentile than",
    "throughput": "the throughput of",
    "cpu": "less CPU time per call than",
}


@dataclass(frozen=True, slots=True)
class Estimate:
    """A speedup over the baseline, with a 95% interval if there was enough data for one."""

    speedup: float
    low: float | None = None
    high: float | None = None
    samples: int = 0
    """Pairs of processes, in confirmation."""
    processes: int = 1
    """The challenger's processes, where it was not confirmed."""

    @property
    def interval(self) -> str:
        if self.low is None or self.high is None:
            return "too few measurements for an interval"
        return f"95% interval {self.low:.2f}-{self.high:.2f}"


@dataclass(frozen=True, slots=True, repr=False)
class Verdict:
    """The figures are those of the best challenger, or None if none was measured."""

    outcome: Outcome
    objective: Objective = "latency"
    candidate: int | None = None
    configuration: dict[str, Value] = field(default_factory=dict)
    estimate: Estimate | None = None
    finalists: dict[int, Estimate] = field(default_factory=dict)
    """The candidates whose figures come from confirmation."""
    variables_alone: Estimate | None = None
    """The gain from the winner's variables without its mask and options, if measured."""
    advice: str = ""
    """What was left undone, and what would help. The next four fields say it in figures."""
    notes: tuple[str, ...] = ()
    tried: int = 0
    total: int = 0
    """The configurations that could have been tried."""
    rivals: tuple[int, ...] = ()
    """Rows that could not be shown to be slower than the best one, or within 3% of it."""
    budget_needed: float | None = None
    """Seconds in which the sweep would probably finish, if a larger budget can help."""
    env_file_failed: str = ""
    """Why the winner's variables failed when they ran without its mask and options."""

    @property
    def output_checked(self) -> bool:
        return not any(note.startswith(NOT_CHECKED) for note in self.notes)

    @property
    def pairs(self) -> int:
        """Pairs of fresh processes behind the figures."""
        confirmed = self.estimate and self.candidate in self.finalists
        return self.estimate.samples if self.estimate and confirmed else 0

    @property
    def improved(self) -> bool:
        return self.outcome == "improved"

    @property
    def speedup(self) -> float | None:
        return self.estimate.speedup if self.estimate else None

    @property
    def low(self) -> float | None:
        return self.estimate.low if self.estimate else None

    @property
    def high(self) -> float | None:
        return self.estimate.high if self.estimate else None

    def __str__(self) -> str:
        opening = {
            "improved": "",
            "keep": "Keep your current settings: ",
            "inconclusive": "The sweep was inconclusive: ",
            "unconfirmed": "The sweep is unconfirmed: ",
        }[self.outcome]
        clauses = [self._finding(), self.advice, *self.notes]
        return f"{opening}{'; '.join(filter(None, clauses))}."

    __repr__ = __str__

    def _finding(self) -> str:
        if (found := self.estimate) is None:
            return ""
        gain, settings = f"{found.speedup:.2f}x", label(self.configuration)
        if self.outcome == "improved":
            better = _BETTER[self.objective]
            return f"{gain} {better} your current settings ({found.interval}): {settings}"
        if self.outcome == "keep":
            return f"the best alternative was {gain} ({found.interval})"
        basis = "in one process" if found.processes == 1 else f"in {found.processes} processes"
        if self.pairs:
            basis = found.interval
        if self.pairs and found.low is None:
            basis = "in one fresh pair of processes after the race, too few for an interval"
        return f"the best alternative ({settings}) was {gain} ({basis})"
