"""Checks on a server's workers, which share one set of CPUs and one set of variables."""

import math
from collections.abc import Iterator

from cputune.doctor.case import Case
from cputune.doctor.findings import Finding
from cputune.settings.variables import BINDING_VARIABLES, KMP_BINDING_TYPES, THREAD_VARIABLES


def _has_no_count(case: Case) -> bool:
    return THREAD_VARIABLES.isdisjoint(case.program.values) and not case.program.partial


def throttled_pools(case: Case) -> Iterator[Finding]:
    """A quota hides no CPU, so pools size themselves by the host and then wait for their turn."""
    program, most = case.program, math.ceil(case.capacity)
    visible = len(program.mask) or (case.host.is_described and len(case.host.machine.cpus))
    if not (program.has_quota and program.may_compute) or 0 < visible <= most or case.as_measured:
        return
    # With several workers, `crowded_workers` reports the same cause.
    if _has_no_count(case) and not (case.workers and case.workers.count > 1):
        problem = "is not set under a CPU limit, so pools get a thread for every CPU of the host"
        remedy = f"set it to {'that limit' if program.cpus == math.inf else most} or less"
        yield Finding("too-many-threads", "OMP_NUM_THREADS", problem, remedy)


def crowded_workers(case: Case) -> Iterator[Finding]:
    workers, most = case.workers, math.ceil(case.capacity)
    if not workers or workers.count < 2 or case.as_measured:
        return
    if workers.source in case.program.measured and case.intended(*case.settings):
        return
    each = f"{workers.count} workers" if not workers.borrowed else "workers"
    threads, name = max(
        ((case.most_threads(name), name) for name in case.settings), default=(0, "")
    )
    if threads and threads <= most < workers.count * threads:
        problem = f"starts {each} with {case.shown(name)} each: more threads than {case.limit}"
        remedy = f"keep workers times threads at {most} or less"
        yield Finding("too-many-threads", workers.source, problem, remedy)
    elif _has_no_count(case):
        problem = f"starts {each} with no thread count, so each has a thread for every CPU"
        remedy = "set OMP_NUM_THREADS to the CPUs divided by the workers"
        yield Finding("too-many-threads", workers.source, problem, remedy)


def bound_workers(case: Case) -> Iterator[Finding]:
    if not case.workers or case.workers.count < 2 or not case.can_pin:
        return
    source = case.workers.source
    unbound = case.value("OMP_PROC_BIND") == "false"
    for name in sorted(BINDING_VARIABLES & case.settings.keys(), reverse=True):
        if name == "KMP_AFFINITY":
            binds = any(kind in case.value(name) for kind in KMP_BINDING_TYPES)
        else:
            binds = not unbound
        if binds and not case.intended(name):
            problem = f"binds every worker that {source} starts to the same CPUs"
            yield Finding("pinned", name, problem, "remove the binding, or run one worker")
            return
