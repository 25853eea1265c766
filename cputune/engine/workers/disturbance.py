"""How much of a worker's turn went to other programs, as the Linux kernel counts it.

A row's threads also wait for a CPU when they are too many, or stall on each other. That is the
row's own cost, so waiting counts only as far as something else ran at the same time.
"""

import time
from collections.abc import Collection, Iterable

from cputune.engine.workers.activity import thread_clocks
from cputune.hardware.load import TICK_S, cpu_times


class Disturbance:
    """Make one while the worker is suspended, just before its turn."""

    def __init__(self, pids: Iterable[int], cpus: Collection[int]) -> None:
        self._pids, self._cpus = list(pids), cpus
        self._clocks, self._times, self._began = self._read(), cpu_times(cpus), time.monotonic()

    def _read(self) -> dict[int, tuple[float, float]]:
        return {thread: own for pid in self._pids for thread, own in thread_clocks(pid).items()}

    def share(self, timed_cpu_s: float) -> float:
        """`timed_cpu_s` includes the threads and processes that have ended meanwhile."""
        wall_s, times = time.monotonic() - self._began, cpu_times(self._cpus)
        ran_s = waited_s = 0.0
        for thread, (ran, waited) in self._read().items():
            ran_before, waited_before = self._clocks.get(thread, (0.0, 0.0))
            ran_s, waited_s = ran_s + ran - ran_before, waited_s + waited - waited_before
        own_s = max(ran_s, timed_cpu_s, TICK_S)
        stolen_s = times.stolen_s - self._times.stolen_s
        others_s = max(times.busy_s - self._times.busy_s - own_s, 0.0)
        lost_s = min(waited_s, others_s) + stolen_s * own_s / (own_s + others_s)
        return round(min(max(lost_s - TICK_S, 0.0) / wall_s, 1.0), 2)
