"""What the doctor learns about this process and its installation, without loading a library."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from ctypes.util import find_library
from dataclasses import dataclass, replace
from importlib import metadata
from importlib.util import find_spec

from cputune.hardware.cpulist import MAX_CPUS
from cputune.hardware.detect import machine
from cputune.hardware.libraries import loaded_libraries
from cputune.hardware.machine import Machine
from cputune.hardware.placement import Cpu
from cputune.kernels.libraries import find
from cputune.settings.runtimes import ACCELERATE, RUNTIMES, runtimes_in

# Conda and system packages keep these outside any wheel.
SHARED_LIBRARIES = ("gomp", "iomp5", "omp", "mkl_rt", "openblas", "blis", "dnnl")


@dataclass(frozen=True, slots=True)
class Host:
    machine: Machine
    installed: frozenset[str]
    """Names of runtimes."""
    loaded: tuple[str, ...] = ()
    """Paths of this process's shared libraries; empty when a file is judged."""
    pinned_to: int | None = None
    """The one CPU that this thread is confined to, if the system would allow it more."""
    is_described: bool = False
    """Whether the CPUs are those of a target that the user named."""

    def with_cpus(self, count: int) -> "Host":
        target = Machine("the target", tuple(Cpu(n, n) for n in range(count)), count)
        return replace(self, machine=target, is_described=True)


def is_loadable(library: str) -> bool:
    """Whether the loader would find an entry of LD_PRELOAD."""
    if "/" in library:
        return "$" in library or os.path.exists(library)  # it expands $LIB by its own rules
    searched = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    named = re.fullmatch(r"lib([\w+.-]+?)\.so[.\d]*", library)
    on_path = any(os.path.exists(os.path.join(folder, library)) for folder in searched if folder)
    return on_path or bool(named and find_library(named[1]))


def _installed() -> list[str]:
    listed = [
        line.partition(",")[0]
        for package in metadata.distributions()
        for line in (package.read_text("RECORD") or "").splitlines()
        if ".so" in line or ".dylib" in line
    ]
    return [*listed, *filter(None, map(find, SHARED_LIBRARIES))]


def _widest_mask() -> set[int]:
    os.sched_setaffinity(0, range(MAX_CPUS))
    return os.sched_getaffinity(0)


def _pinned_to() -> int | None:
    if not hasattr(os, "sched_getaffinity") or len(mask := os.sched_getaffinity(0)) > 1:
        return None
    # A mask belongs to one thread, so a short-lived one can tell a pin from a one-CPU container.
    with ThreadPoolExecutor(1) as thread:
        widest = thread.submit(_widest_mask)
    return min(mask) if not widest.exception() and len(widest.result()) > 1 else None


def examine_host(*, this_process: bool) -> Host:
    here, loaded = machine(), loaded_libraries()
    installed = runtimes_in([*_installed(), *loaded])
    installed |= {name for name, r in RUNTIMES.items() if r.package and find_spec(r.package)}
    installed.add("Rayon")  # any Rust library may have it built in, so it is never ruled out
    if here.system == "macOS":
        installed.add(ACCELERATE.name)
    if this_process:
        return Host(here, frozenset(installed), loaded, _pinned_to())
    return Host(here, frozenset(installed))
