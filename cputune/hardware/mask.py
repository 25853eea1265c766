"""The CPUs that this process may use, even after an OpenMP runtime has pinned its threads."""

import ctypes
import os
import re
from concurrent.futures import ThreadPoolExecutor

from cputune.hardware.libraries import loaded_libraries

_INTEL_BINDING = (
    "KMP_AFFINITY",
    "KMP_HW_SUBSET",
    "GOMP_CPU_AFFINITY",
    "OMP_PLACES",
    "OMP_PROC_BIND",
)


def _gnu_places(openmp: ctypes.CDLL) -> set[int]:
    """GNU OpenMP pins the thread that loads it, and keeps the earlier mask as its places."""
    cpus: set[int] = set()
    if hasattr(openmp, "omp_get_num_places"):  # not before GCC 6, nor in one of its plug-ins
        for place in range(openmp.omp_get_num_places()):
            ids = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
            openmp.omp_get_place_proc_ids(place, ids)
            cpus.update(ids)
    return cpus


def _intel_initial_mask(openmp: ctypes.CDLL) -> set[int]:
    """Intel's and LLVM's pin at the first parallel call, and can give a thread the earlier mask."""

    def restored() -> set[int]:
        openmp.omp_get_max_threads()  # makes this thread known to the runtime
        openmp.kmp_set_thread_affinity_mask_initial()
        return os.sched_getaffinity(0)

    if not hasattr(openmp, "kmp_set_thread_affinity_mask_initial"):
        return set()
    with ThreadPoolExecutor(1) as thread:  # so that the caller's own mask stays as it is
        return thread.submit(restored).result()


def usable_cpus() -> set[int]:
    cpus = os.sched_getaffinity(0)
    # Asking starts Intel's runtime, which then reads its variables for good; so ask only if due.
    intel_may_have_pinned = len(cpus) < (os.cpu_count() or 0) and any(
        name in os.environ for name in _INTEL_BINDING
    )
    for path in filter(os.path.exists, loaded_libraries()):
        name = os.path.basename(path)
        if name.startswith("libgomp"):
            cpus |= _gnu_places(ctypes.CDLL(path, mode=os.RTLD_NOLOAD))
        elif intel_may_have_pinned and re.match(r"libi?omp5?[.-]", name):
            cpus |= _intel_initial_mask(ctypes.CDLL(path, mode=os.RTLD_NOLOAD))
    return cpus
