"""What a worker's threads and child processes do during its calls, seen from outside."""

import os
import re
import time
from contextlib import suppress
from operator import mul
from pathlib import Path

import psutil

from cputune.hardware.libraries import loaded_libraries
from cputune.hardware.sysfs import read

SAMPLE_INTERVAL_MS = 20
# The kernel brings a running thread's clock up to date only every few milliseconds.
WINDOW_S = 0.1
# A thread that ran for less than this share of the busiest one's time was only woken.
WORKING_SHARE = 0.05

Sample = tuple[float, dict[int, tuple[float, float]]]
"""A moment, and for each thread the seconds that it has so far run, and waited for a CPU."""


def thread_clocks(pid: int) -> dict[int, tuple[float, float]]:
    clocks = {}
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            if fields := read(Path(f"/proc/{pid}/task/{thread}/schedstat")).split():
                clocks[int(thread)] = int(fields[0]) / 1e9, int(fields[1]) / 1e9
    return clocks


def shares(earlier: Sample, later: Sample) -> dict[int, float]:
    """For each thread that worked between two samples, the share of the time that it wanted a CPU.

    Waiting counts, so that a busy machine does not hide a thread.
    """
    wall_s = later[0] - earlier[0]
    spent = {}
    for thread, (ran_s, waited_s) in later[1].items():
        ran_before_s, waited_before_s = earlier[1].get(thread, (0.0, 0.0))
        spent[thread] = ran_s - ran_before_s, waited_s - waited_before_s
    least_s = WORKING_SHARE * max(ran_s for ran_s, _ in spent.values())
    return {t: min(sum(own) / wall_s, 1.0) for t, own in spent.items() if own[0] > least_s}


def busiest(samples: list[Sample]) -> float:
    """The most threads that one process kept busy over any window, or over all of a short life."""
    most, start = 0.0, 0
    for end, sample in enumerate(samples[1:], start=1):
        while sample[0] - samples[start + 1][0] >= WINDOW_S:
            start += 1
        if sample[0] - samples[start][0] >= WINDOW_S or end == len(samples) - 1:
            most = max(most, sum(shares(samples[start], sample).values()))
    return most


class Activity:
    def __init__(self, pid: int) -> None:
        self._worker = pid
        self._samples: dict[int, list[Sample]] = {}
        self.libraries: set[str] = set()
        """File names of the shared libraries in child processes."""
        self.children_peak_bytes = 0

    def sample(self) -> None:
        children: list[int] = []
        with suppress(psutil.Error):
            children = [child.pid for child in psutil.Process(self._worker).children(True)]
        for pid in (self._worker, *children):
            if clocks := thread_clocks(pid):
                self._samples.setdefault(pid, []).append((time.monotonic(), clocks))
        resident = 0
        for pid in children:
            self.libraries.update(map(os.path.basename, loaded_libraries(pid)))
            if found := re.search(r"VmHWM:\s*(\d+)", read(Path(f"/proc/{pid}/status"))):
                resident += 1024 * int(found[1])
        self.children_peak_bytes = max(self.children_peak_bytes, resident)

    @property
    def children(self) -> int:
        return len(self._samples.keys() - {self._worker})

    @property
    def busy_threads(self) -> float | None:
        seen = [busiest(samples) for samples in self._samples.values() if len(samples) > 1]
        return max(seen, default=None)

    @property
    def wanted_cpus(self) -> float:
        """How many threads of all its processes wanted a CPU at once, on average."""
        spans = [(each[0], each[-1]) for each in self._samples.values() if len(each) > 1]
        seconds = [last[0] - first[0] for first, last in spans]
        wanted = [sum(shares(*span).values()) for span in spans]
        return sum(map(mul, wanted, seconds)) / max(seconds, default=1.0)

    @property
    def working_threads(self) -> set[int] | None:
        """The worker's own threads that did the work; None if other processes took part."""
        samples = self._samples.get(self._worker, [])
        if self.children or len(samples) < 2:
            return None
        each = shares(samples[0], samples[-1])
        return {thread for thread, share in each.items() if share >= WORKING_SHARE}
