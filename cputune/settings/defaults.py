"""What to sweep when the user names no axis, in the order that it most often pays."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from cputune.hardware.machine import Machine
from cputune.settings.allocators import installed_allocators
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


def variations(
    base: Grid, runtimes: Sequence[Runtime], machine: Machine, objective: str
) -> list[Grid]:
    """`base`, then `base` with each process-wide setting in turn, then the rules of thumb."""
    grids = [base, {**base, "affinity": affinity_modes(machine)}]
    if any(runtime.wait for runtime in runtimes):
        grids.append({**base, "wait": ["sleep"]})
    grids.append({**base, "allocator": installed_allocators()})
    if objective == "throughput":
        others = {axis: values for axis, values in base.items() if not axis.endswith("threads")}
        grids += [{**grid, **others} for grid in instance_grids(machine)]
    return [*grids, {"rule": list(RULES)}]


def program_space(loaded: Collection[str], machine: Machine, objective: str) -> list[Grid]:
    found = [runtime for name, runtime in RUNTIMES.items() if name in loaded]
    counts = thread_counts(machine)
    families = {runtime.family for runtime in found if runtime.thread_variables}
    pools: Grid = {"threads": counts} if families else {}
    if {"blas", "omp"} <= families:
        pools = {"blas_threads": counts, "omp_threads": counts}
    grids = variations(pools, found, machine, objective)
    if "other" in families:
        grids.insert(0, {"threads": counts})
    # With no pool in sight, only the allocator and the number of processes can matter.
    return grids if families else [g for g in grids if not g.keys() & {"affinity", "rule"}]
