"""How much of this machine other programs are using. Only Linux is asked."""

import os
import re
import time
from collections.abc import Collection
from typing import NamedTuple

from cputune.hardware.detect import ROOT
from cputune.hardware.machine import Machine
from cputune.hardware.sysfs import read

# A glance, and a longer look only if that found something: a browser's redraw is no load.
LOOKS_S = (0.06, 0.4)
# Load matters once less than this share of what a sweep may use is idle.
ENOUGH_IDLE = 0.75
TICK_S = 1 / os.sysconf("SC_CLK_TCK") if hasattr(os, "sysconf") else 0.01
"""The unit in which the kernel reports the time of each CPU."""


class CpuTimes(NamedTuple):
    """Seconds since the machine started, added up over some CPUs."""

    busy_s: float
    stolen_s: float
    """The time for which the host of a virtual machine kept them waiting."""
    total_s: float


def cpu_times(cpus: Collection[int]) -> CpuTimes:
    busy = stolen = total = 0
    for cpu, line in re.findall(r"^cpu(\d+) (.*)", read(ROOT / "proc/stat"), re.MULTILINE):
        if int(cpu) in cpus:
            user, nice, system, *rest = ticks = list(map(int, line.split()[:8]))
            busy, stolen, total = busy + user + nice + system, stolen + rest[-1], total + sum(ticks)
    return CpuTimes(busy * TICK_S, stolen * TICK_S, total * TICK_S)


def outside_load(machine: Machine) -> float:
    """The CPUs' worth of work while this process rests; 0 if that leaves it enough."""
    cpus = set(machine.cpus)
    for seconds in LOOKS_S:
        before = cpu_times(cpus)
        time.sleep(seconds)
        after = cpu_times(cpus)
        busy = (
            len(cpus) * (after.busy_s - before.busy_s) / max(after.total_s - before.total_s, TICK_S)
        )
        if len(cpus) - busy >= ENOUGH_IDLE * machine.capacity:
            return 0.0
    return busy
