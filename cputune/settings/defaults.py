"""What to sweep when the user names no axis, in the order that it most often pays."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from cputune.hardware.machine import Machine
from cputune.settings.allocators import installed_allocators
from cputune.settings.axes import (
    AFFINITY,
    ALLOCATOR,
    BLAS_THREADS,
    OMP_THREADS,
    RULE,
    THREADS,
    WAIT,
)
from cputune.settings.rules import RULES
from cputune.settings.runtimes import RUNTIMES, STANDARD_OPENMP, Runtime
from cputune.settings.space import Grid, affinity_modes, instance_grids, thread_counts

# A program may pass OMP_NUM_THREADS on to a pool that does not show, so it is always set.
_THREAD_COUNT_ONLY = replace(STANDARD_OPENMP, wait={}, dynamic_variable=None)


def program_runtimes(loaded: Collection[str]) -> list[Runtime]:
    """The pools to address in a program, which are only known once it has run."""
    found = [runtime for name, runtime in RUNTIMES.items() if name in loaded]
    if any(runtime.family == "omp" for runtime in found):
        return found
    return [*found, _THREAD_COUNT_ONLY if found else STANDARD_OPENMP]


def variations(runtimes: Sequence[Runtime], machine: Machine, objective: str) -> list[Grid]:
    """Each process-wide setting in turn. The sweep combines those that pay."""
    counts, allocators = thread_counts(machine), installed_allocators()
    pools = [runtime for runtime in runtimes if runtime.thread_variables]
    grids: list[Grid] = [*instance_grids(machine)] if objective == "throughput" else []
    # Too many threads is the usual fault, so the lowest count and the middle go first.
    first = sorted({counts[0], counts[len(counts) // 2]} - set(counts[1:][-1:]))
    if pools:
        grids.append({THREADS.name: first})
    grids.append({ALLOCATOR.name: allocators[:1]})
    if {"blas", "omp"} <= {runtime.family for runtime in pools}:
        grids += [{axis.name: first} for axis in (BLAS_THREADS, OMP_THREADS)]
    if any(runtime.wait for runtime in pools):
        grids.append({WAIT.name: ["sleep"]})
    if pools:
        grids.append({THREADS.name: counts[::-1]})
        grids.append({THREADS.name: counts[:0:-1], AFFINITY.name: affinity_modes(machine)})
    grids.append({ALLOCATOR.name: allocators[1:]})
    rules: list[Grid] = [{RULE.name: list(RULES)}] if pools else []
    return [*grids, *rules]


def program_space(working: Collection[str], machine: Machine, objective: str) -> list[Grid]:
    """`working` names the pools that the baseline loaded, less those seen to do no work."""
    found = [runtime for name, runtime in RUNTIMES.items() if name in working]
    return variations(found, machine, objective)
