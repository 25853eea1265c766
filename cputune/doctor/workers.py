"""Checks on a server's workers, which share one set of CPUs and one set of variables."""

import math
from collections.abc import Iterator

from cputune.doctor.case import Case
from cputune.doctor.findings import Finding, at_most
from cputune.doctor.readers.vocabulary import MPI
from cputune.settings.variables import BINDING_VARIABLES, KMP_BINDING_TYPES, THREAD_VARIABLES


def _has_no_count(case: Case) -> bool:
    return THREAD_VARIABLES.isdisjoint(case.program.values) and not case.program.partial


def throttled_pools(case: Case) -> Iterator[Finding]:
    """A quota hides no CPU, so pools size themselves by the host and then wait for their turn."""
    program, most = case.program, math.ceil(case.capacity)
    visible = len(program.mask) or (case.host.is_described and len(case.host.machine.cpus))
    if not (program.has_quota and program.may_compute) or 0 < visible <= most:
        return
    # `crowded_workers` reports the same cause. An export vouches only for the counts that it has.
    is_reported = case.workers and case.workers.count > 1 and not case.as_measured
    if _has_no_count(case) and not is_reported:
        count = "that limit or less" if program.cpus == math.inf else at_most(most)
        problem = "is not set under a CPU limit, so pools get a thread for every CPU of the host"
        remedy = f"if the program does numerical work, set it to {count}"
        yield Finding("too-many-threads", "OMP_NUM_THREADS", problem, remedy)


def crowded_workers(case: Case) -> Iterator[Finding]:
    workers, most = case.workers, math.ceil(case.capacity)
    if not workers or workers.count < 2 or case.as_measured:
        return
    if workers.source in case.program.measured and case.intended(*case.settings):
        return
    each = f"{'several' if workers.borrowed else workers.count} processes"
    threads, name = max(
        ((case.most_threads(name), name) for name in case.settings), default=(0, "")
    )
    if threads and threads <= most < workers.count * threads:
        problem = f"asks for {each} with {case.shown(name)} each: more threads than {case.limit}"
        remedy = f"keep processes times threads at {at_most(most)}"
        yield Finding("too-many-threads", workers.source, problem, remedy)
    elif _has_no_count(case):
        problem = f"asks for {each} with no thread count, so each has a thread for every CPU"
        remedy = "set OMP_NUM_THREADS to the CPUs divided by the processes"
        yield Finding("too-many-threads", workers.source, problem, remedy)


def bound_workers(case: Case) -> Iterator[Finding]:
    if not case.workers or case.workers.count < 2 or not case.can_pin:
        return
    if case.program.server in MPI:  # It can give each process a mask of its own.
        return
    source = case.workers.source.replace("The ", "the ")
    unbound = case.value("OMP_PROC_BIND") == "false"
    for name in sorted(BINDING_VARIABLES & case.settings.keys(), reverse=True):
        if name == "KMP_AFFINITY":
            binds = any(kind in case.value(name) for kind in KMP_BINDING_TYPES)
        else:
            binds = not unbound
        if binds and not case.intended(name):
            problem = f"binds all the processes that {source} asks for to the same CPUs"
            yield Finding("pinned", name, problem, "remove the binding, or run one worker")
            return
