"""Which of a worker's threads want a CPU at each moment, and what its processes have used."""

import os
import time
from bisect import bisect
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import psutil

from cputune.engine.workers.activity import WORKING_SHARE
from cputune.hardware import cgroup
from cputune.hardware.sysfs import read
from cputune.records.profile import Group, Threads

TIMELINE_STEPS = 40
RUNNABLE, PAUSED_BY_PROFILER = "R", "t"

Task = tuple[int, int]
"""The ids of a process and of one of its threads."""


class Tick(NamedTuple):
    at_s: float
    alive: frozenset[Task]
    runnable: frozenset[Task]
    """Running, or waiting for a CPU."""
    paused: frozenset[int] = frozenset()
    """The processes that the profiler was holding, to read their stacks."""


class Used(NamedTuple):
    user_s: float
    kernel_s: float
    faults: float
    throttled_s: float


def _stat(path: str) -> list[str]:
    """The fields that follow the program's name, which may itself hold spaces."""
    return read(Path(path)).rpartition(")")[2].split()


def _family(worker: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        own = psutil.Process(worker)
        return [own, *own.children(recursive=True)]
    return []


def used_by(worker: int) -> Used:
    """So far, by the worker and its descendants, including those that have ended."""
    user_s = kernel_s = faults = 0.0
    for process in _family(worker):
        with suppress(psutil.Error):
            times = process.cpu_times()
            user_s += times.user + times.children_user
            kernel_s += times.system + times.children_system
            faults += sum(map(int, _stat(f"/proc/{process.pid}/stat")[7:11]))
    throttled_s = cgroup.throttled_seconds(cgroup.folders(Path("/"), "cpu"))
    return Used(user_s, kernel_s, faults, throttled_s)


class Watch:
    """Collects ticks. A system without /proc gives none."""

    def __init__(self, worker: int) -> None:
        self._worker = worker
        self._lists_children = os.path.exists(f"/proc/{worker}/task/{worker}/children")
        self._cpu_times: dict[Task, tuple[int, int]] = {}
        """Each thread's first and latest reading, in the kernel's hundredths of a second."""
        self.ticks: list[Tick] = []
        self.programs: dict[int, str] = {}
        """The file name of what each process was last seen to run."""

    def tick(self) -> None:
        states: dict[Task, str] = {}
        lists = self._lists_children  # That is far cheaper than scanning every process.
        pids = [self._worker] if lists else [process.pid for process in _family(self._worker)]
        for pid in pids:
            with suppress(OSError):
                self.programs[pid] = os.path.basename(os.readlink(f"/proc/{pid}/exe"))
            with suppress(OSError):
                for thread in os.listdir(f"/proc/{pid}/task"):
                    if fields := _stat(f"/proc/{pid}/task/{thread}/stat"):
                        task, used = (pid, int(thread)), int(fields[11]) + int(fields[12])
                        states[task] = fields[0]
                        self._cpu_times[task] = self._cpu_times.get(task, (used,))[0], used
                    pids += map(int, read(Path(f"/proc/{pid}/task/{thread}/children")).split())
        if states:
            runnable = frozenset(task for task, state in states.items() if state == RUNNABLE)
            paused = frozenset(t[0] for t, state in states.items() if state == PAUSED_BY_PROFILER)
            alive = frozenset(states)
            if self.ticks and alive == self.ticks[-1].alive:
                alive = self.ticks[-1].alive  # One copy serves a long run of equal ticks.
            self.ticks.append(Tick(time.monotonic(), alive, runnable, paused))

    def dormant(self) -> frozenset[Task]:
        """The helper threads that were there throughout, and used next to no CPU time."""
        used = {task: last - first for task, (first, last) in self._cpu_times.items()}
        least = max(WORKING_SHARE * max(used.values(), default=0), 1)
        always = self.ticks[0].alive & self.ticks[-1].alive if self.ticks else frozenset()
        return frozenset(task for task in always if task[0] != task[1] and used[task] < least)


def lasting(ticks: Sequence[Tick]) -> set[Task]:
    """The threads that lived for most of their process's life, as those of a native pool do."""
    seen = Counter(task for tick in ticks for task in tick.alive)
    return {task for task, count in seen.items() if 2 * count > seen[task[0], task[0]]}


def _evenly_spaced(ticks: Sequence[Tick]) -> list[Tick]:
    """The nearest tick to each of evenly spaced moments, as ticks come late while CPUs are busy."""
    if len(ticks) < 2:
        return list(ticks)
    borders = [(earlier.at_s + later.at_s) / 2 for earlier, later in pairwise(ticks)]
    step_s = (ticks[-1].at_s - ticks[0].at_s) / (len(ticks) - 1)
    moments = (ticks[0].at_s + number * step_s for number in range(len(ticks)))
    return [ticks[bisect(borders, at_s)]._replace(at_s=at_s) for at_s in moments]


def unpaused(ticks: Sequence[Tick], working: Collection[Task]) -> list[Tick]:
    """The ticks as they would have been without the profiler.

    A paused process is taken to go on as before. A moment at which the profiler held up all of
    the work is left out, while a wait goes on through a pause and still counts.
    """
    kept: list[Tick] = []
    before: frozenset[Task] = frozenset()
    for tick in _evenly_spaced(ticks):
        held = frozenset(task for task in before if task[0] in tick.paused)
        free = frozenset(task for task in tick.runnable if task[0] not in tick.paused)
        before = held | free
        if held.isdisjoint(working) or not free.isdisjoint(working):
            kept.append(tick._replace(runnable=before))
    return kept


def threads_in(ticks: Sequence[Tick], groups: dict[Task, Group], started: int) -> Threads:
    """`groups` has every thread that belongs to the workload."""
    busy = [own for tick in ticks if (own := tick.runnable & groups.keys())]
    if len(ticks) < 2:
        return Threads(started=started)
    count = max(min(TIMELINE_STEPS, len(ticks) // 2), 1)
    step_s = (ticks[-1].at_s - ticks[0].at_s) / count
    steps: list[list[Tick]] = [[] for _ in range(count)]
    for tick in ticks:
        steps[min(int((tick.at_s - ticks[0].at_s) / step_s), count - 1)].append(tick)
    for number in range(1, count):  # The profiler may have held the threads for a whole step.
        steps[number] = steps[number] or steps[number - 1][-1:]

    def mean(step: list[Tick], group: Group) -> float:
        return round(fmean(sum(groups.get(t) == group for t in each.runnable) for each in step), 2)

    lines = {group: tuple(mean(step, group) for step in steps) for group in set(groups.values())}
    return Threads(
        step_s,
        {group: line for group, line in sorted(lines.items()) if any(line)},
        wanted=fmean(map(len, busy)) if busy else 0.0,
        processes=fmean(len({pid for pid, _ in own}) for own in busy) if busy else 0.0,
        started=started,
    )
