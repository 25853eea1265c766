"""What the worker's whole process tree has used so far."""

import os
import re
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cputune.hardware import cgroup
from cputune.hardware.sysfs import read

if TYPE_CHECKING:
    import psutil


class Reading(NamedTuple):
    cpu_s: float
    switches: int
    faults: int
    throttled_s: float


def descendants() -> "list[psutil.Process]":
    if hasattr(os, "waitid"):  # most workers have no child, and need not scan all processes
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return []
    import psutil

    return psutil.Process().children(recursive=True)


def reset_peak() -> None:
    """Count the peak from the present size. Only Linux can."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def _status_bytes(field: str) -> int:
    """A size from /proc/self/status, or 0 where there is none."""
    found = re.search(rf"{field}:\s*(\d+)", read(Path("/proc/self/status")))
    return 1024 * int(found[1]) if found else 0


def mapped_file_bytes() -> int:
    return _status_bytes("RssFile")


def peak_bytes() -> int:
    # On Linux ru_maxrss starts from the parent's size, so it would show the notebook's memory.
    unit = 1 if sys.platform == "darwin" else 1024
    total = _status_bytes("VmHWM") or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    ended = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit
    living = 0
    for child in descendants():
        import psutil

        with suppress(psutil.Error):
            living += child.memory_info().rss
    return total + max(living, ended)


class Usage:
    def __init__(self, under_quota: bool) -> None:
        self._cgroups = cgroup.folders(Path("/"), "cpu") if under_quota else []
        self._own_cpu_s = 0.0
        """What these readings themselves have cost."""

    def read(self) -> Reading:
        started = time.thread_time()
        throttled_s = cgroup.throttled_seconds(self._cgroups) if self._cgroups else 0.0
        cpu_s, switches = 0.0, 0
        for child in descendants():
            import psutil

            with suppress(psutil.Error):
                cpu_s += sum(child.cpu_times()[:4])
                switches += sum(child.num_ctx_switches())
        both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
        self._own_cpu_s += time.thread_time() - started
        return Reading(
            cpu_s + time.process_time() + both[1].ru_utime + both[1].ru_stime - self._own_cpu_s,
            switches + sum(used.ru_nvcsw + used.ru_nivcsw for used in both),
            sum(used.ru_minflt + used.ru_majflt for used in both),
            throttled_s,
        )
