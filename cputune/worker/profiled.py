"""The calls that a profiler watches from outside."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cputune.workloads.job import Job

PR_SET_PTRACER = 0x59616D61


class Profiled(NamedTuple):
    calls: int
    started_threads: int
    """Python threads that the calls started. Sampling would miss those that end at once."""


def admit_profiler(parent: int) -> None:
    """Let `parent` and its children read this process. Ubuntu admits only ancestors by default."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(parent), 0, 0, 0)


def get_ready(job: Job, parent: int) -> str:
    """Admit the profiler, and return the 16-bit format in which the job works, if any."""
    admit_profiler(parent)
    job.in_child = partial(admit_profiler, parent)
    return job.precision


def profiled_call(call: Callable[[], object]) -> object:
    """Only stacks that pass through this function count, which leaves out untimed work."""
    return call()


def make_calls(job: Job, seconds: float, is_first: bool) -> Profiled:
    """The job's first call alone, or else as many calls as fit, and at least one."""
    started: list[int] = []

    def count(*_: object) -> None:
        sys.setprofile(None)
        started.append(threading.get_native_id())

    if is_first:
        job.rehearse()
    usual, calls, end = threading.getprofile(), 0, time.perf_counter() + seconds
    threading.setprofile(usual or count)
    try:
        if is_first:
            job.settle(profiled_call(job.first))
            return Profiled(1, len(started))
        while not calls or time.perf_counter() < end:
            if job.before:
                job.before()
            profiled_call(job.call)
            calls += 1
        return Profiled(calls, len(started))
    finally:
        threading.setprofile(usual)
        job.in_child = None
