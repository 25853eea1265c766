"""Checks on the thread pools that this process has loaded."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil

from cputune.doctor.case import GNU, Case
from cputune.doctor.findings import Finding
from cputune.doctor.program import DUPLICATES_OK
from cputune.settings.runtimes import RUNTIMES, runtimes_in
from cputune.settings.variables import acts_only_at_launch

_OMP = "OMP_NUM_THREADS"
_RESTART = "restart the kernel, and set it before the first import"
# Without a variable of its own, NumExpr falls back on OpenMP's.
_FOLLOW_OMP = {"NumExpr"}


def _controllers(case: Case) -> list[Any]:
    before = DUPLICATES_OK in os.environ
    from threadpoolctl import ThreadpoolController  # importing it sets that variable

    if not before:
        os.environ.pop(DUPLICATES_OK, None)
    loaded = set(map(os.path.realpath, case.host.loaded))
    return [each for each in ThreadpoolController().lib_controllers if each.filepath in loaded]


def _state(pool: Any) -> tuple[int, bool | None]:
    """Its size, and whether it binds its threads."""
    binding = getattr(pool.dynlib, "omp_get_proc_bind", None)
    return int(pool.num_threads), bool(binding()) if binding else None


def set_too_late(case: Case) -> Iterator[Finding]:
    """Only the pool can tell whether a variable that was set in Python came before its import."""
    if not case.host.loaded or not case.settings:
        return
    launched = psutil.Process().environ()
    changed = {name for name, each in case.settings.items() if launched.get(name) != each.value}
    for name in sorted(filter(acts_only_at_launch, changed)):
        problem = "was set after Python started, so it acts only on child processes"
        yield Finding("ignored", name, problem, "set it in the shell that starts Python or Jupyter")
    for pool in _controllers(case) if changed else []:
        for runtime in sorted(runtimes_in([pool.filepath])):
            # A new thread has OpenMP's starting values, and any binding falls on it alone.
            with ThreadPoolExecutor(1) as thread:
                size, binds = thread.submit(_state, pool).result()
            on_openmp = getattr(pool, "threading_layer", "") == "openmp"
            readable = [_OMP] if on_openmp else RUNTIMES[runtime].thread_variables
            name = next((name for name in readable if name in case.settings), "")
            asked = case.most_threads(name)
            capped = pool.user_api == "blas" and asked > size >= case.host.machine.cores
            if name in changed and size != asked and not capped:
                problem = f"came after {runtime} was loaded, or was overruled: its pool has {size}"
                yield Finding("ignored", name, problem, _RESTART)
            wants_binding = case.value("OMP_PROC_BIND") != "false"
            if runtime == GNU and "OMP_PROC_BIND" in changed and binds is (not wants_binding):
                yield Finding("ignored", "OMP_PROC_BIND", f"came after {GNU} was loaded", _RESTART)


def other_pools(case: Case) -> Iterator[Finding]:
    if not 0 < (threads := case.most_threads(_OMP)) < len(case.host.machine.cpus):
        return
    for name in sorted(runtimes_in(case.host.loaded) - _FOLLOW_OMP):
        own = RUNTIMES[name].thread_variables
        if own and _OMP not in own and case.settings.keys().isdisjoint(own):
            problem = f"is ignored by {name}, which this process has loaded"
            yield Finding("ignored", _OMP, problem, f"set {own[0]}={threads} as well")
