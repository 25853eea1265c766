"""Where a workload's time went. It holds names and line numbers, never source text or data."""

from dataclasses import dataclass, field
from typing import Literal

Group = Literal["caller", "python", "pools", "children"]
"""The thread that makes the call, other Python threads, native pools, and child processes."""
Gap = Literal["", "not-linux", "not-installed", "refused", "too-few-samples"]
"""Why a profile has no stacks, if it has none."""
Cause = Literal[
    "python",
    "waiting",
    "imports",
    "oversubscribed",
    "pool-overhead",
    "page-faults",
    "slow-precision",
    "throttled",
    "one-cpu",
]


@dataclass(frozen=True, slots=True)
class Site:
    """A line of code, and its shares of the whole time, which include what it calls."""

    file: str
    """Without its folder."""
    line: int
    function: str
    library: str = ""
    """The package that the line calls, if it calls one."""
    callee: str = ""
    """The function of that package, such as "DataFrame.apply"."""
    is_own: bool = True
    """False for a library's line, which stands in where no code of the user's is running."""
    python: float = 0.0
    native: float = 0.0
    waiting: float = 0.0
    in_pools: float = 0.0
    """The part of those three that goes into starting, feeding and waiting for a pool."""

    @property
    def share(self) -> float:
        return self.python + self.native + self.waiting

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"

    def __str__(self) -> str:
        called = " ".join(filter(None, [self.library, self.callee]))
        return f"{self.place}, which calls {called}" if called else self.place


@dataclass(frozen=True, slots=True)
class InnerKnob:
    """A line that makes an object, or calls a function, with a keyword such as n_jobs."""

    site: Site
    keyword: str


@dataclass(frozen=True, slots=True)
class Threads:
    """What the kernel showed of the workload's threads."""

    step_s: float = 0.0
    timeline: dict[Group, tuple[float, ...]] = field(default_factory=dict)
    """In each step, the mean number of threads that were running or waiting for a CPU."""
    wanted: float = 0.0
    """That number over all groups, while there was any such thread."""
    processes: float = 0.0
    """The mean number of processes that those threads belonged to."""
    started: int = 0
    """Threads and processes that were started inside the calls."""


@dataclass(frozen=True, slots=True)
class TimeProfile:
    """One look at a candidate's calls. Every share is of their wall time."""

    candidate: int
    calls: int
    """0 if the look ended before the first call did."""
    seconds: float
    waiting: float
    """The share in which no thread was working."""
    python: float | None = None
    """None if there are no stacks to tell Python from native code."""
    samples: int = 0
    """The stacks of working threads that were seen."""
    gap: Gap = ""
    sites: tuple[Site, ...] = ()
    """The most costly first."""
    operators: dict[str, float] = field(default_factory=dict)
    """A model's operators, with their shares."""
    pools: dict[str, float] = field(default_factory=dict)
    """By runtime, the share that was spent inside it."""
    pool_overhead: dict[str, float] = field(default_factory=dict)
    """By runtime or package, the share spent starting, feeding and waiting for its pool."""
    imports: float = 0.0
    allocating: float = 0.0
    """The share inside malloc, free and their relatives."""
    paused: float = 0.0
    """The share of `seconds` for which the profiler held the work up. The others leave it out."""
    busy_cores: float = 0.0
    """CPU time over wall time, for all threads and child processes."""
    kernel: float = 0.0
    """The kernel's share of that CPU time."""
    faults_per_s: float = 0.0
    throttled: float = 0.0
    """Seconds held back by a cgroup quota in each second, added up over CPUs."""
    threads: Threads = field(default_factory=Threads)
    slow_precision: str = ""
    """The 16-bit format of the work, if this CPU has no instructions for it."""
    includes_first_call: bool = False
    inner_knobs: tuple[InnerKnob, ...] = ()
    knobs: tuple[str, ...] = ()
    """The axes that act on the workload's own objects, and so can shorten Python and waits too."""

    @property
    def native(self) -> float | None:
        return None if self.python is None else max(1 - self.python - self.waiting, 0.0)

    @property
    def shares(self) -> dict[str, float]:
        """Without stacks, "running" takes the place of "python" and "native"."""
        if self.python is None or self.native is None:
            return {"running": 1 - self.waiting, "waiting": self.waiting}
        return {"python": self.python, "native": self.native, "waiting": self.waiting}

    def in_words(self) -> str:
        parts = {"python": "in Python", "native": "in native code"}
        return ", ".join(f"{n:.0%} {parts.get(name, name)}" for name, n in self.shares.items())


@dataclass(frozen=True, slots=True, repr=False)
class Finding:
    """A cause of lost time that a profile shows."""

    kind: Cause
    share: float
    """Roughly how much of the time it accounts for. Findings are ranked by this."""
    evidence: str
    remedy: str
    site: Site | None = None
    """The line that it concerns most."""

    def __str__(self) -> str:
        return f"{self.evidence} {self.remedy}"

    __repr__ = __str__
