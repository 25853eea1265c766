"""A sweep worked out into rows, for tables, charts and exports."""

import math
from dataclasses import dataclass
from typing import Any

from cputune.records.entries import Readback, Status
from cputune.records.header import BASELINE, Header
from cputune.records.load import Trial
from cputune.records.profile import TimeProfile
from cputune.records.statuses import WORDS, state
from cputune.records.verdict import Verdict
from cputune.settings.axes import AXES, label
from cputune.settings.axis import Axis, Value
from cputune.settings.launch import Launch
from cputune.settings.params import values_in
from cputune.units import duration, rate

_QUANTITIES = {"latency": "time", "p99": "p99", "throughput": "rate", "cpu": "CPU time"}


@dataclass(frozen=True, slots=True)
class Row:
    """One configuration. Figures are None where nothing was measured."""

    index: int
    configuration: dict[str, Value]
    launches: tuple[Launch, ...]
    status: Status
    reasons: tuple[str, ...] = ()
    """Why the status is not "ok", and any remarks on the row."""
    detail: str = ""
    """The workload's own text about a failure. Show it, but never write it to a file."""
    same_as: int | None = None
    readback: Readback | None = None
    confirmed: bool = False
    """Whether the figures come from confirmation, where no selection has biased them."""
    processes: int = 0
    """How many processes the figures rest on."""
    speedup: float | None = None
    low: float | None = None
    high: float | None = None
    seconds: float | None = None
    """The mean time of one call or, with `items`, of one item."""
    throughput: float | None = None
    """Calls or items per second, over all instances."""
    p99_seconds: float | None = None
    cpu_seconds: float | None = None
    """CPU time per call, over all threads and child processes."""
    gflops: float | None = None
    payoff_calls: int | None = None
    """Calls after which packing has paid for itself; None if it never does or is unknown."""
    switches: float | None = None
    """Context switches per call."""
    faults: float | None = None
    """Page faults per call."""
    throttled: float | None = None
    """Seconds held back by a cgroup quota per second of running, added up over CPUs."""
    call_seconds: tuple[float, ...] = ()
    """A sample of single call times: evenly spaced ranks from each slice."""
    items: float = 1.0
    """Items in one call."""
    trials: tuple[Trial, ...] = ()
    """For a service: its p99 at each rate that was tried."""
    safe_rate: float | None = None
    """For a service: the cautious rate to deploy at. `throughput` is the best estimate."""
    profile: TimeProfile | None = None
    """Where its time goes. A sweep looks at the baseline, and at the rows that it confirms."""

    @property
    def reason(self) -> str:
        return "; ".join(self.reasons)

    @property
    def quality(self) -> float | None:
        return self.readback.quality if self.readback else None

    @property
    def tokens_per_second(self) -> float | None:
        """New tokens over the whole time of a call, in one instance."""
        writing = self.readback and self.readback.writing
        return writing.tokens / (self.seconds * self.items) if writing and self.seconds else None

    @property
    def first_token_seconds(self) -> float | None:
        writing = self.readback and self.readback.writing
        return writing.first_within((self.seconds or math.inf) * self.items) if writing else None

    @property
    def text(self) -> str:
        """The start of what it generated. Show it, but never write it to a file."""
        writing = self.readback and self.readback.writing
        return writing.text if writing else ""

    @property
    def baseline(self) -> bool:
        return self.index == BASELINE

    @property
    def label(self) -> str:
        return "baseline" if self.baseline else label(self.configuration) or "no change"

    def apart_from(self, axis: str) -> frozenset[tuple[str, Value]]:
        """Its other settings, which are equal for rows that differ in this axis alone."""
        return frozenset(item for item in self.configuration.items() if item[0] != axis)


@dataclass(frozen=True, slots=True)
class Effect:
    """What moving one axis from `reference` to `value` did.

    It compares rows that differ in this axis alone, so it stays within one backend.
    """

    axis: str
    value: Value
    reference: Value | None
    """None is the axis left as the baseline has it."""
    backend: str | None
    speedup: float
    """The geometric mean over the pairs of rows."""
    least: float
    most: float
    pairs: int
    low: float | None = None
    high: float | None = None
    """A 95% interval, from those of the rows; None if a row has none."""
    is_repeated: bool = False
    """Whether it rests on more than one process on each side."""


@dataclass(frozen=True, slots=True)
class Summary:
    header: Header
    rows: tuple[Row, ...]
    """In the order of the header's candidates, so the baseline comes first."""
    effects: tuple[Effect, ...]
    """The largest first, whether a gain or a loss."""
    verdict: Verdict

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(axis for row in self.rows for axis in row.configuration))

    def axis(self, name: str) -> Axis:
        """How to speak of an axis, or of a swept variable."""
        if own := self.header.axes.get(name):
            return Axis(name, label=own.label, words=own.words, lesson=own.lesson)
        return AXES.get(name) or Axis(name if name.isidentifier() else "variable")

    @property
    def quantity(self) -> str:
        """What the objective measures, as a heading."""
        name = _QUANTITIES[self.header.objective]
        if self.header.per_item and self.header.objective != "p99":
            return "items" if self.header.objective == "throughput" else f"{name} per item"
        return name

    def status(self, row: Row) -> str:
        """The row's status in a reader's words, such as "quality too low"."""
        return WORDS[state(row.status, self.header.candidates[row.index], self.header)]

    def params(self, row: Row) -> dict[str, Any]:
        """The values of the user's own parameters in this row."""
        return values_in(self.header.params, row.configuration)

    def value(self, row: Row) -> float | None:
        """The row's own figure for the objective: seconds, or for throughput a rate."""
        return {
            "latency": row.seconds,
            "p99": row.p99_seconds,
            "throughput": row.throughput,
            "cpu": row.cpu_seconds,
        }[self.header.objective]

    def figure(self, row: Row) -> str:
        """`value` with its unit; empty if the row was not measured."""
        if (value := self.value(row)) is None:
            return ""
        return rate(value) if self.header.objective == "throughput" else duration(value)

    @property
    def winner(self) -> Row | None:
        index = self.verdict.candidate
        return self.rows[index] if self.verdict.improved and index is not None else None

    @property
    def remarks(self) -> tuple[str, ...]:
        """Remarks on the baseline, which concern the whole sweep, such as a missing backend."""
        baseline = self.rows[BASELINE]
        return baseline.reasons if baseline.status in ("ok", "over-limit") else ()

    def ranked(self) -> list[Row]:
        """The winner, then the other measured rows from best to worst, then the rest."""
        winner = self.winner
        return sorted(
            self.rows, key=lambda row: (row is not winner, row.status != "ok", -(row.speedup or 0))
        )
