"""What the worker really runs with, as the libraries and the kernel tell it."""

import os
import re
import site
import sys
import sysconfig
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from cputune.hardware.cpulist import format_cpus
from cputune.hardware.sysfs import read
from cputune.settings import runtimes
from cputune.settings.allocators import allocator_in
from cputune.worker.usage import descendants, peak_bytes
from cputune.workloads.job import Job


def _pools() -> dict[str, int]:
    import threadpoolctl

    pools: dict[str, int] = {}
    for pool in threadpoolctl.threadpool_info():
        names = runtimes.runtimes_in([Path(pool["filepath"]).name])
        if pool["internal_api"] == "openblas":
            on_openmp = pool.get("threading_layer") == "openmp"
            names = {(runtimes.OPENBLAS_OPENMP if on_openmp else runtimes.OPENBLAS).name}
        for name in names:
            pools[name] = max(pools.get(name, 0), pool["num_threads"] or 0)
    return pools


def _masks(pids: list[int]) -> dict[str, int]:
    masks: Counter[str] = Counter()
    if hasattr(os, "sched_getaffinity"):
        for task in (task for pid in pids for task in Path(f"/proc/{pid}/task").glob("*")):
            with suppress(ProcessLookupError):
                masks[format_cpus(os.sched_getaffinity(int(task.name)))] += 1
    return dict(masks)


def versions() -> dict[str, str]:
    """Versions of the installed packages in use, and one digest for the user's own modules."""
    import hashlib

    installed = (*site.getsitepackages(), site.getusersitepackages())
    found, own = {}, hashlib.sha256()
    for name, module in sorted(sys.modules.copy().items()):
        members = getattr(module, "__dict__", {})
        file = members.get("__file__")
        if not isinstance(file, str) or name.partition(".")[0] in ("cputune", "__main__"):
            continue
        if file.startswith(installed):
            if "." not in name and isinstance(members.get("__version__"), str):
                found[name] = str(members["__version__"])
        elif not file.startswith(sysconfig.get_path("stdlib")) and os.path.isfile(file):
            own.update(Path(file).read_bytes())
            found["your modules"] = own.hexdigest()[:16]
    return found


def read_back(job: Job) -> tuple[dict[str, Any], list[str]]:
    """The fields of a Readback, and the job's notes for the verdict."""
    # These come first because the job's inspection may start threads and use memory.
    pids = [os.getpid(), *(child.pid for child in descendants())]
    masks, peak = _masks(pids), peak_bytes()
    maps = "\n".join(read(Path(f"/proc/{pid}/maps")) for pid in pids)
    pools = _pools()
    inspection = job.inspect()
    libraries = set(re.findall(r"/([^/\n]+)$", maps, re.MULTILINE)) | inspection.libraries
    loaded = runtimes.runtimes_in(libraries) | pools.keys() | inspection.threads.keys()
    if runtimes.OPENBLAS.name not in pools and runtimes.OPENBLAS_OPENMP.name in pools:
        loaded.discard(runtimes.OPENBLAS.name)
    has_blas = any("BLAS" in name or runtimes.RUNTIMES[name].family == "blas" for name in loaded)
    if sys.platform == "darwin" and "numpy" in sys.modules and not has_blas:
        loaded.add(runtimes.ACCELERATE.name)  # threadpoolctl does not see it
    if inspection.unseen_processes:
        loaded.add(runtimes.STANDARD_OPENMP.name)
    fields = {
        "threads": pools | inspection.threads,
        "masks": masks,
        "runtimes": tuple(sorted(loaded)),
        "allocator": next(filter(None, map(allocator_in, sorted(libraries))), "system"),
        "facts": inspection.facts,
        "pack_s": inspection.pack_s,
        "peak_bytes": peak,
    }
    return fields, inspection.notes
