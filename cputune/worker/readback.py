"""What the worker really runs with, as the libraries and the kernel tell it."""

import os
import sys
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cputune.hardware.cpulist import format_cpus
from cputune.hardware.libraries import loaded_libraries
from cputune.records.entries import Readback
from cputune.settings import runtimes
from cputune.settings.allocators import allocator_in
from cputune.worker.usage import descendants
from cputune.workloads.job import Inspection, Job


def runtimes_of_pool(pool: Mapping[str, Any]) -> set[str]:
    """The names of a pool that threadpoolctl describes."""
    if pool["internal_api"] == "openblas":
        on_openmp = pool.get("threading_layer") == "openmp"
        return {(runtimes.OPENBLAS_OPENMP if on_openmp else runtimes.OPENBLAS).name}
    return runtimes.runtimes_in([pool["filepath"]])


def _pools() -> tuple[dict[str, int], dict[str, int]]:
    """By runtime: the largest pool's size, and the number of pools."""
    import threadpoolctl

    pools: dict[str, int] = {}
    copies: Counter[str] = Counter()
    for pool in threadpoolctl.threadpool_info():
        names = runtimes_of_pool(pool)
        copies.update(names)
        for name in names:
            pools[name] = max(pools.get(name, 0), pool["num_threads"] or 0)
    return pools, {name: count for name, count in copies.items() if count > 1}


def _masks(pids: list[int]) -> dict[str, int]:
    masks: Counter[str] = Counter()
    if hasattr(os, "sched_getaffinity"):
        for task in (task for pid in pids for task in Path(f"/proc/{pid}/task").glob("*")):
            with suppress(ProcessLookupError):
                masks[format_cpus(os.sched_getaffinity(int(task.name)))] += 1
    return dict(masks)


def read_back(job: Job, candidate: int, seen: Collection[str]) -> tuple[Readback, Inspection]:
    """`seen` names the shared libraries of child processes that may have ended."""
    # These come first because the job's inspection may start threads.
    children = [child.pid for child in descendants()]
    masks = _masks([os.getpid(), *children])
    paths = [path for pid in (None, *children) for path in loaded_libraries(pid)]
    pools, copies = _pools()
    inspection = job.inspect()
    libraries = {*map(os.path.basename, paths), *seen, *inspection.libraries}
    loaded = runtimes.runtimes_in(libraries) | pools.keys() | inspection.threads.keys()
    loaded |= {name for name, r in runtimes.RUNTIMES.items() if r.package in sys.modules}
    if runtimes.OPENBLAS.name not in pools and runtimes.OPENBLAS_OPENMP.name in pools:
        loaded.discard(runtimes.OPENBLAS.name)
    if pools.keys() & {runtimes.OPENBLAS.name, runtimes.OPENBLAS_OPENMP.name, runtimes.MKL.name}:
        loaded.discard(runtimes.ACCELERATE.name)  # macOS loads it into nearly every process
    if inspection.unseen_processes:
        loaded.add(runtimes.STANDARD_OPENMP.name)
    readback = Readback(
        candidate,
        threads=pools | inspection.threads,
        copies=copies,
        masks=masks,
        runtimes=tuple(sorted(loaded)),
        allocator=next(filter(None, map(allocator_in, sorted(libraries))), "system"),
        facts=inspection.facts,
        pack_s=inspection.pack_s,
        writing=inspection.writing,
        children=max(len(children), int(inspection.unseen_processes)),
    )
    return readback, inspection
