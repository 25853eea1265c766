"""The clock and the workers that a sweep runs on. Tests supply simulated ones."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from cputune.records.entries import Readback, Status, Timing
from cputune.records.remarks import Remark
from cputune.records.replies import LaterCalls, Output
from cputune.settings.launch import Launch
from cputune.units import duration
from cputune.worker.timing import SliceSpec


class Stopped(Exception):
    """The user asked the sweep to stop."""


class OutOfTime(Exception):
    """The budget is spent."""


class WorkerFailure(Exception):
    """`reason` is stored. `detail` is the workload's own text, and is only shown."""

    of_fork = False
    """Whether the worker was forked from a template."""

    def __init__(self, status: Status, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.status, self.reason, self.detail = status, reason, detail


class Lost(WorkerFailure):
    """A long call was stopped after `seconds`, since it could no longer be the fastest."""

    def __init__(self, seconds: float) -> None:
        reason = f"a call was stopped after {duration(seconds)}, far behind the best (see timeout=)"
        super().__init__("too-slow", reason)
        self.seconds = seconds


class Budget:
    def __init__(
        self,
        seconds: float,
        clock: Callable[[], float],
        stopped: Callable[[], bool] = lambda: False,
    ) -> None:
        self.seconds, self.now, self._stopped = seconds, clock, stopped
        self.deadline = clock() + seconds

    @property
    def left(self) -> float:
        return self.deadline - self.now()

    @property
    def spent(self) -> float:
        return self.seconds - self.left

    def check(self) -> None:
        if self._stopped():
            raise Stopped
        if self.left <= 0:
            raise OutOfTime


class Deadline(NamedTuple):
    """How long a worker may take to reply."""

    timeout_s: float
    doing: str
    lost_after_s: float = math.inf
    excused: Callable[[], float] = lambda: 0.0
    """The share of the time so far that does not count towards `lost_after_s`."""

    def failure(self, took_s: float) -> WorkerFailure | None:
        if took_s > self.lost_after_s < self.timeout_s:
            has_lost = took_s * (1 - self.excused()) > self.lost_after_s
            return Lost(self.lost_after_s) if has_lost else None
        if took_s > self.timeout_s:
            reason = f"no answer after {self.timeout_s:.3g} s in {self.doing} (see timeout=)"
            return WorkerFailure("timeout", reason)
        return None


class Order(NamedTuple):
    """A request for one worker."""

    candidate: int
    launches: tuple[Launch, ...]
    read_back: bool = False
    start_timeout_s: float = math.inf
    watch: float | None = None
    """If set, watch which threads work, and look again if they are more than this."""
    grade: bool = False
    """Whether to fetch the outputs that a floor on quality judges."""
    wants_output: bool = False
    """Whether even a command, which needs no warming up, makes a first call."""
    may_fork: bool = False
    """Whether it may be a fork of a template. Forks of one share its memory layout."""
    logs_imports: bool = False
    """Whether templates are to import what it does."""
    lost_after_s: float = math.inf
    """Its first call is stopped after this long."""
    long_first_s: float = math.inf
    """If set, its first call is watched too, and after one this long no other is made for that."""
    cut_after_s: float = math.inf
    """Its first call is interrupted after this long, if it runs far more threads than CPUs."""


class Worker(Protocol):
    """A candidate's running processes, one per instance. It is suspended between turns."""

    readbacks: list[Readback]
    """One per instance, if the order asked for them."""
    notes: list[Remark]
    outputs: list[Output]
    """The first call's output in each instance; none if no call was made."""
    ready_s: float | None
    """From its launch to the end of its first call, less the wait for other workers."""
    peak_bytes: int
    first_timing: Timing | None
    """Of its first call, if that can stand for a slice."""
    watched: Timing | None
    """Of the later calls during which its threads were watched."""

    @property
    def is_fork(self) -> bool: ...

    @property
    def printed_bytes(self) -> int: ...

    def take(self, spec: SliceSpec, timeout_s: float, lost_after_s: float = math.inf) -> Timing:
        """Raises WorkerFailure."""

    def later(self, request: LaterCalls, timeout_s: float | None = None) -> list[Output]:
        """The outputs of later calls, less repeats of earlier ones. Raises WorkerFailure.

        Without `timeout_s`, the limit of the latest slice applies.
        """


class Launcher(Protocol):
    """Starts and ends the workers of one sweep."""

    width: int
    """How many workers may start at the same time."""

    @property
    def imports_are_costly(self) -> bool:
        """Whether a fork saves so much that it is worth some independence between processes."""

    def expect(self, launches: Iterable[Launch]) -> None:
        """These may be ordered soon, so CPUs that would be idle can prepare for them."""

    def stop_forking(self) -> None:
        """A fork has failed where a new interpreter works."""

    def start(
        self, orders: Sequence[Order], ahead: Sequence[Order] = ()
    ) -> Sequence[Worker | WorkerFailure]:
        """`ahead` will be ordered later, so CPUs that would be idle may set those workers up."""

    def convert(self, order: Order, is_timed: bool, ahead: Sequence[Order] = ()) -> None:
        """Raises WorkerFailure."""

    def end(self, workers: Iterable[Worker]) -> None: ...

    def room(self) -> int:
        """How many more processes fit in memory and in the limit on open files."""

    def outside_load(self) -> float:
        """How many CPUs other programs keep busy, if that matters; else 0."""
