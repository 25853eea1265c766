"""The timing loops."""

import time
from collections.abc import Callable
from contextlib import closing
from operator import sub
from typing import Any, NamedTuple

from cputune.records.entries import Timing
from cputune.worker.together import TIMED, WARM, SharedStates, StateSlot
from cputune.worker.usage import Reading, Usage
from cputune.workloads.job import Job

# With five calls beyond it, a 99th percentile is a fair estimate. With one, it is the least.
P99_CALLS, FEWEST_P99_CALLS = 500, 100
# Enough of a slice's slowest calls to find the 99th percentile of several slices together.
TAIL_SHARE, LEAST_TAIL = 0.02, 4
QUANTILES = 16


class SliceSpec(NamedTuple):
    """What a worker is asked to do in one slice."""

    seconds: float
    min_calls: int = 1
    lead_in_s: float | None = 0.0
    """Calls are dropped for this long, and at least one is. None drops none."""
    gap_s: float = 0.0
    keeps_tail: bool = False
    slot: StateSlot | None = None
    """Set if other instances take this slice too."""


def back_to_back(call: Callable[[], Any], seconds: float, min_calls: int) -> list[float]:
    """The clock before the first call and after each. Nothing else belongs in this loop."""
    clock = time.perf_counter
    stamps = [now := clock()]
    note, end = stamps.append, now + seconds
    while now < end:
        call()
        note(now := clock())
    for _ in range(min_calls + 1 - len(stamps)):
        call()
        note(clock())
    return stamps


def _one_by_one(
    job: Job, seconds: float, min_calls: int, gap_s: float
) -> tuple[list[float], float]:
    """Each call's time, and the CPU time that went into `before`."""
    times: list[float] = []
    untimed_cpu_s, end = 0.0, time.perf_counter() + seconds
    while len(times) < min_calls or time.perf_counter() < end:
        if job.before:
            untimed_cpu_s -= time.thread_time()
            job.before()
            untimed_cpu_s += time.thread_time()
        if gap_s:
            time.sleep(gap_s)
        started = time.perf_counter()
        reported = job.call()
        times.append(reported if job.self_timed else time.perf_counter() - started)
    return times, untimed_cpu_s


def take_slice(job: Job, spec: SliceSpec, usage: Usage) -> Timing:
    """Instances make untimed calls before and after their own, so that none is timed alone."""
    if spec.lead_in_s is not None:
        _one_by_one(job, spec.lead_in_s, 1, spec.gap_s)
    if spec.slot is None:
        return _timed(job, spec, usage)
    with closing(SharedStates(spec.slot)) as states:
        while not states.all_are(WARM):
            # Without a lead-in, instances start at once and need only be ready.
            _one_by_one(job, 0, 0 if spec.lead_in_s is None else 1, spec.gap_s)
        timing = _timed(job, spec, usage)
        while not states.all_are(TIMED):
            _one_by_one(job, 0, 1, spec.gap_s)
    return timing


def _timed(job: Job, spec: SliceSpec, usage: Usage) -> Timing:
    before, untimed_cpu_s = usage.read(), 0.0
    if job.before or job.self_timed or spec.gap_s:
        times, untimed_cpu_s = _one_by_one(job, spec.seconds, spec.min_calls, spec.gap_s)
        after = usage.read()
    else:
        stamps = back_to_back(job.call, spec.seconds, spec.min_calls)
        after = usage.read()
        times = list(map(sub, stamps[1:], stamps))
    return timing_of(times, spec, before, after._replace(cpu_s=after.cpu_s - untimed_cpu_s))


def timing_of(times: list[float], spec: SliceSpec, before: Reading, after: Reading) -> Timing:
    times.sort()
    calls, elapsed_s, kept = len(times), sum(times), min(QUANTILES, len(times))
    fewest_for_p99 = spec.min_calls if spec.min_calls >= FEWEST_P99_CALLS else P99_CALLS
    tail = times[-max(int(TAIL_SHARE * calls), LEAST_TAIL) :] if spec.keeps_tail else []
    return Timing(
        calls=calls,
        elapsed_s=elapsed_s,
        wall_s=elapsed_s + calls * spec.gap_s,
        cpu_s=max(after.cpu_s - before.cpu_s, 1e-9),
        p99_s=times[calls - 1 - calls // 100] if calls >= fewest_for_p99 else None,
        quantiles_s=tuple(
            float(f"{times[int((rank + 0.5) * calls / kept)]:.4g}") for rank in range(kept)
        ),
        switches=max(after.switches - before.switches, 0),
        faults=after.faults - before.faults,
        throttled_s=after.throttled_s - before.throttled_s,
        tail_s=tuple(float(f"{seconds:.4g}") for seconds in tail),
    )
