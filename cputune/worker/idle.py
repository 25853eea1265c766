"""Which of the loaded thread pools did no work in the call."""

import ctypes
import os
import threading
from collections.abc import Collection

from cputune.hardware.libraries import loaded_libraries
from cputune.records.entries import Readback
from cputune.settings.runtimes import GNU_OPENMP, INTEL_OPENMP, OPENBLAS, RUNTIMES, runtimes_in


def _openmp_threads() -> set[int]:
    """The ids of the threads in every OpenMP team, from a parallel region that asks each."""
    members: set[int] = set()
    join = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: members.add(threading.get_native_id()))
    for path in loaded_libraries():
        if runtimes_in([os.path.basename(path)]) & {GNU_OPENMP.name, INTEL_OPENMP.name}:
            library = ctypes.CDLL(path, mode=os.RTLD_NOLOAD)
            if hasattr(library, "GOMP_parallel"):  # Intel's and LLVM's have GNU's entry points too
                library.GOMP_parallel(join, None, 0, 0)
    return members


def idle_runtimes(readback: Readback, working: Collection[int]) -> frozenset[str]:
    """A pool that is held to one thread does not count, as it might work if it had more."""
    helpers = set(working) - {threading.get_native_id()}
    free = [
        runtime
        for runtime in RUNTIMES.values()
        if runtime.name in readback.runtimes
        and readback.threads.get(runtime.name, 2) > 1
        and (runtime.name in readback.threads or not os.environ.keys() & runtime.thread_variables)
    ]
    if not helpers:
        return frozenset(runtime.name for runtime in free)
    team = _openmp_threads()
    if helpers <= team:  # other BLAS libraries may run on OpenMP
        return frozenset(r.name for r in free if r is OPENBLAS or r.family == "other")
    if helpers.isdisjoint(team):
        return frozenset(runtime.name for runtime in free if runtime.family == "omp")
    return frozenset()
