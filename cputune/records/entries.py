"""What happens during a sweep, in the order that it happens."""

from dataclasses import dataclass, field
from typing import Literal

from cputune.records.header import Candidate, Objective

Stage = Literal["race", "playoff", "confirm", "variables", "repeated"]
"""In the "variables" stage the winner runs with only the part that an env file carries.

A "repeated" slice was disturbed by other programs, and a later one counts in its place.
"""
Status = Literal[
    "ok", "failed", "timeout", "wrong-output", "unsupported", "not-run", "over-limit", "too-slow"
]

ZERO_RATE_S = 1e12
"""The time of a call for which a command printed a rate of 0."""


@dataclass(frozen=True, slots=True)
class Timing:
    """What one turn measured, over all instances."""

    calls: int
    elapsed_s: float
    """Time inside calls, added up over instances."""
    wall_s: float
    """The time in which the instances together made `calls` calls, gaps included."""
    cpu_s: float = 0.0
    p99_s: float | None = None
    """Only from enough calls to estimate it."""
    quantiles_s: tuple[float, ...] = ()
    """Call times at evenly spaced ranks."""
    switches: int = 0
    faults: int = 0
    throttled_s: float = 0.0
    tail_s: tuple[float, ...] = ()
    """The slowest calls, where a limit on the 99th percentile needs them."""
    items: float = 1.0
    """Items in one call."""
    disturbed: float = 0.0
    """The share of the turn that the worker lost to other programs, or to the host."""

    @property
    def call_s(self) -> float:
        """The mean time of one call."""
        return self.elapsed_s / self.calls

    def cost(self, objective: Objective) -> float | None:
        """Seconds, so lower is better for every objective. All but p99 are per item."""
        if objective == "p99":
            return self.p99_s
        total = {"latency": self.elapsed_s, "throughput": self.wall_s, "cpu": self.cpu_s}
        return total[objective] / self.calls / self.items


@dataclass(frozen=True, slots=True)
class Slice:
    """One worker's turn in one round."""

    candidate: int
    stage: Stage
    heat: int
    """Slices of one heat share their processes. After the race, each heat has fresh ones."""
    round: int
    timing: Timing


@dataclass(frozen=True, slots=True)
class Writing:
    """What a workload that generates text wrote."""

    tokens: int
    """New tokens in one call. Every row writes as many as the baseline."""
    first_token_s: float
    text: str = ""
    """The start of the row's own first text. It is shown, but never stored."""

    def first_within(self, call_s: float) -> float:
        """The time to the first token, capped at that of a whole call.

        The two are timed in separate calls, so noise can make the first the longer.
        """
        return min(self.first_token_s, call_s)


@dataclass(frozen=True, slots=True)
class Readback:
    """What a candidate's worker really ran with."""

    candidate: int
    threads: dict[str, int] = field(default_factory=dict)
    """Pool sizes, by runtime."""
    masks: dict[str, int] = field(default_factory=dict)
    """How many threads had each CPU mask; empty where the system has no masks."""
    runtimes: tuple[str, ...] = ()
    allocator: str = "system"
    facts: dict[str, str] = field(default_factory=dict)
    start_s: float = 0.0
    """The set-up time of the slowest of the workers that were started together."""
    first_call_s: float | None = None
    pack_s: float | None = None
    peak_bytes: int = 0
    busy_threads: float | None = None
    """How many threads of one process wanted a CPU at once, on average, during the calls."""
    copies: dict[str, int] = field(default_factory=dict)
    """Runtimes with several pools, as NumPy and SciPy each bring an OpenBLAS."""
    children: int = 0
    """Other processes that took part."""
    unread: tuple[str, ...] = ()
    """Axes of the workload's own that were set, and that its `prepare` did not look up."""
    quality: float | None = None
    """Its figure against the floor on quality, for a row of lower precision."""
    ready_s: float | None = None
    """The worker's own time from its launch to the end of its first call."""
    writing: Writing | None = None


@dataclass(frozen=True, slots=True)
class Failure:
    candidate: int
    status: Status
    reason: str
    """In cputune's own words."""
    detail: str = ""
    """The workload's own text. It may hold a secret, so it is shown but never stored."""
    not_applied: str = ""
    """What the worker showed instead, if the row is out because a setting did not take effect."""


@dataclass(frozen=True, slots=True)
class Added:
    """A candidate that the sweep thought of on its way. It takes the next index."""

    added: Candidate


@dataclass(frozen=True, slots=True)
class Same:
    """A worker turned out to run just as another candidate's does."""

    candidate: int
    same_as: int


@dataclass(frozen=True, slots=True)
class HeatEnded:
    """A heat ran to its end, so a resumed sweep need not repeat it."""

    heat: int


@dataclass(frozen=True, slots=True)
class Resumed:
    """The sweep was run again from here."""

    created: str
    keeps_pairs: bool = False
    """Whether earlier pairs of confirmation still count. Not so when a finished sweep is rerun."""
