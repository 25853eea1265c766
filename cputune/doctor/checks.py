"""The doctor's checks on well-formed variables, each a function of them and of the host."""

import math
import os
from collections.abc import Collection, Iterator

from cputune.doctor.case import GNU, INTEL, TORCH, Case, known_readers
from cputune.doctor.findings import Finding, at_most
from cputune.doctor.host import is_loadable
from cputune.doctor.pools import other_pools, set_too_late
from cputune.doctor.precedence import agrees, overridden
from cputune.doctor.program import DUPLICATES_OK
from cputune.doctor.workers import bound_workers, crowded_workers, throttled_pools
from cputune.hardware.cpulist import format_cpus
from cputune.settings import runtimes
from cputune.settings.syntax import first_count, named_cpus
from cputune.settings.variables import BINDING_VARIABLES, OVERRIDDEN_BY, THREAD_VARIABLES

_INSTEAD = {
    "GOMP_SPINCOUNT": "OMP_WAIT_POLICY",
    "KMP_AFFINITY": "OMP_PROC_BIND and OMP_PLACES",
    "KMP_BLOCKTIME": "OMP_WAIT_POLICY",
    "KMP_HW_SUBSET": "OMP_PLACES",
    "KMP_LIBRARY": "OMP_WAIT_POLICY",
}


def _repeats_another(case: Case, name: str) -> bool:
    """Setting every library's variable to one value is a habit that does no harm."""
    for other in case.settings:
        if case.readers(other):
            if {name, other} <= THREAD_VARIABLES and case.value(name) == case.value(other):
                return True
            if name in OVERRIDDEN_BY.get(other, {}) and agrees(case, other, name):
                return True
    return False


def _alternative(case: Case, name: str) -> str:
    if name in THREAD_VARIABLES and case.readers("OMP_NUM_THREADS"):
        return ", or use OMP_NUM_THREADS"
    return f", or use {_INSTEAD[name]}" if name in _INSTEAD and case.readers("OMP_") else ""


def ignored(case: Case) -> Iterator[Finding]:
    machine = case.host.machine
    for name in case.settings:
        if case.intended(name) or name == DUPLICATES_OK or case.program.image:
            continue
        known = known_readers(name)
        if name in BINDING_VARIABLES and not machine.can_pin:
            if case.value(name) not in ("false", "none"):
                cause = f"is ignored, as {machine.system} cannot pin threads"
                yield Finding("ignored", name, cause, "remove it")
        elif known and not case.readers(name) and not _repeats_another(case, name):
            cause = f"is ignored, as nothing installed here reads it (it is for {known[0]})"
            if case.host.installed & set(known):
                cause = f"is ignored by {min(case.openmp)}, which this process has loaded"
            yield Finding("ignored", name, cause, f"remove it{_alternative(case, name)}")
        elif known == [INTEL] and case.mkl_avoids_intel and not _repeats_another(case, name):
            cause = f"is ignored by MKL under {case.shown('MKL_THREADING_LAYER')}"
            yield Finding("ignored", name, cause, f"remove it{_alternative(case, name)}")


def not_installed(case: Case) -> Iterator[Finding]:
    absent = [library for library in case.preloads if not is_loadable(library)]
    if absent and case.host.machine.system == "linux" and not case.program.image:
        which = "" if case.settings["LD_PRELOAD"].borrowed else f" ({absent[0][-80:]!a})"
        problem = f"names a library that is not installed{which}, so the loader passes over it"
        yield Finding("ignored", "LD_PRELOAD", problem, "install it, or correct its path")


def too_many_threads(case: Case) -> Iterator[Finding]:
    if case.as_measured:
        return
    most = math.ceil(case.capacity)
    for name in case.settings:
        if case.most_threads(name) > most:
            problem = f"asks for more threads than {case.limit}"
            yield Finding("too-many-threads", name, problem, f"set it to {at_most(most)}")
    threads = first_count(case.value("OMP_NUM_THREADS") or "0")
    for name, setting in case.settings.items():
        cpus = named_cpus(name, setting.value)
        if 0 < len(cpus) < threads <= most and not case.intended(name, "OMP_NUM_THREADS"):
            problem = f"asks for more threads than {name} names CPUs ({len(cpus)})"
            yield Finding("too-many-threads", "OMP_NUM_THREADS", problem, "name a CPU for each")


def outside_mask(case: Case) -> Iterator[Finding]:
    allowed = case.program.mask or case.host.machine.cpus
    for name, setting in case.settings.items():
        outside = named_cpus(name, setting.value) - set(allowed)
        if outside and case.can_pin and not case.as_measured:
            which = "" if setting.borrowed else f" ({format_cpus(outside)})"
            problem = f"names CPUs that this process may not use{which}"
            yield Finding("outside-mask", name, problem, f"choose from {format_cpus(allowed)}")


def _openmp_libraries(paths: Collection[str]) -> list[str]:
    """The OpenMP libraries' names. Wheels' copies of GNU's do not conflict, so one is listed."""
    names = [os.path.basename(path) for path in sorted(set(paths))]
    gnu = [name for name in names if GNU in runtimes.runtimes_in([name])]
    return gnu[:1] + [name for name in names if INTEL in runtimes.runtimes_in([name])]


def two_openmp(case: Case) -> Iterator[Finding]:
    preloaded = _openmp_libraries(case.preloads)
    loaded = _openmp_libraries(case.host.loaded)
    harm = "their pools compete, and may abort the process"
    two = f"two OpenMP runtimes ({', '.join(loaded)}) in this process: {harm}"
    if len(preloaded) > 1:
        yield Finding("two-openmp", "LD_PRELOAD", f"loads two OpenMP runtimes: {harm}", "keep one")
    elif len(loaded) > 1 and preloaded:
        yield Finding("two-openmp", "LD_PRELOAD", f"makes {two}", f"take {preloaded[0]} out of it")
    elif len(loaded) > 1 and runtimes.MKL.name in runtimes.runtimes_in(case.host.loaded):
        remedy = "set it to GNU before Python starts"
        yield Finding("two-openmp", "MKL_THREADING_LAYER", f"leaves {two}", remedy)
    elif len(loaded) > 1:
        remedy = "install packages that share one runtime, such as all from conda-forge"
        yield Finding("two-openmp", DUPLICATES_OK, f"is no cure for the {two}", remedy)
    elif case.value(DUPLICATES_OK) in ("true", "1", "yes", "on"):
        problem = "hides the error for two OpenMP runtimes in one process, and cures nothing"
        remedy = "remove it, and if the error returns install packages that share one runtime"
        yield Finding("two-openmp", DUPLICATES_OK, problem, remedy)


def pinned(case: Case) -> Iterator[Finding]:
    if (cpu := case.host.pinned_to) is None:
        return
    problem = f"has pinned this process to CPU {cpu}, and every process it starts inherits that"
    binding = [n for n in sorted(BINDING_VARIABLES) if case.value(n) not in ("", "false", "none")]
    if binding:
        remedy = f"unset {' and '.join(binding)}, then restart the kernel or shell"
        yield Finding("pinned", binding[0], problem, remedy)
    else:
        remedy = "restart it without taskset, from a parent with no OMP_PROC_BIND or KMP_AFFINITY"
        yield Finding("pinned", "The CPU mask", problem, remedy)


def short_teams(case: Case) -> Iterator[Finding]:
    """oneDNN shares out its work for a full team, and a missing thread's share is never done."""
    users = [name for name in (runtimes.ONEDNN.name, TORCH) if name in case.host.installed]
    if not users:
        return
    harm = f"so {' and '.join(users)} can return wrong numbers without an error"
    if case.value("OMP_DYNAMIC") == "true":
        problem = f"lets OpenMP start fewer threads than asked for on a busy host, {harm}"
        yield Finding("wrong-results", "OMP_DYNAMIC", problem, "set it to false, or remove it")
    team = case.most_threads("OMP_NUM_THREADS") or len(case.host.machine.cpus)
    if TORCH in users:
        team = max(team, case.most_threads("MKL_NUM_THREADS"))
    if (limit := case.value("OMP_THREAD_LIMIT")) and first_count(limit) < team:
        problem = f"allows fewer threads than will be asked for, {harm}"
        remedy = "remove it, and set the count with OMP_NUM_THREADS"
        yield Finding("wrong-results", "OMP_THREAD_LIMIT", problem, remedy)


CHECKS = (
    short_teams,
    overridden,
    ignored,
    not_installed,
    too_many_threads,
    crowded_workers,
    throttled_pools,
    bound_workers,
    set_too_late,
    other_pools,
    outside_mask,
    two_openmp,
    pinned,
)
