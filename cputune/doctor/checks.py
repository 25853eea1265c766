"""The doctor's checks on well-formed variables, each a function of them and of the host."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from cputune.doctor.findings import Finding
from cputune.doctor.host import Host, file_names, is_loadable
from cputune.envfile.parse import Assignment
from cputune.hardware.cpulist import format_cpus
from cputune.settings import allocators, runtimes
from cputune.settings.syntax import first_count, named_cpus
from cputune.settings.variables import BINDING_VARIABLES, OVERRIDDEN_BY, THREAD_VARIABLES

DUPLICATES_OK = "KMP_DUPLICATE_LIB_OK"

_GNU, _INTEL = runtimes.GNU_OPENMP.name, runtimes.INTEL_OPENMP.name
_TORCH = runtimes.PYTORCH.name  # it has MKL and oneDNN built in
# Who reads a variable, by the start of its name. The C library reads those not listed.
_READERS = {
    "DNNL_": (runtimes.ONEDNN.name, _TORCH, "TensorFlow"),
    "GOMP_CPU_": (_GNU, _INTEL),
    "GOMP_": (_GNU,),
    "KMP_": (_INTEL,),
    "MKL_": (runtimes.MKL.name, _TORCH),
    "OMP_": (_GNU, _INTEL),
    "ONEDNN_": (runtimes.ONEDNN.name, _TORCH, "TensorFlow"),
    "OPENBLAS_": (runtimes.OPENBLAS.name,),
    "TF_": ("TensorFlow",),
}
_INSTEAD = {
    "GOMP_SPINCOUNT": "OMP_WAIT_POLICY",
    "KMP_AFFINITY": "OMP_PROC_BIND and OMP_PLACES",
    "KMP_BLOCKTIME": "OMP_WAIT_POLICY",
    "KMP_HW_SUBSET": "OMP_PLACES",
    "KMP_LIBRARY": "OMP_WAIT_POLICY",
}


@dataclass(frozen=True, slots=True)
class Case:
    settings: Mapping[str, Assignment]
    host: Host
    measured: Collection[str] = ()
    """Variables that a sweep exported together, so that their interplay is intended."""

    def value(self, name: str) -> str:
        return self.settings[name].value.strip().lower() if name in self.settings else ""

    def shown(self, name: str) -> str:
        """As written, which is never another variable's value."""
        return f"{name}={self.settings[name].written.strip()}"

    def intended(self, *names: str) -> bool:
        return all(name in self.measured for name in names)

    @property
    def openmp(self) -> set[str]:
        return runtimes.runtimes_in(file_names(self.host.loaded)) & {_GNU, _INTEL}

    @property
    def mkl_avoids_intel(self) -> bool:
        """Intel's OpenMP is then installed only because MKL brings it along."""
        elsewhere = self.value("MKL_THREADING_LAYER") in ("gnu", "tbb", "sequential")
        used = _INTEL in self.openmp | runtimes.runtimes_in(file_names(_preloads(self)))
        return elsewhere and runtimes.MKL.name in self.host.installed and not used

    def readers(self, name: str) -> list[str]:
        """The runtimes here that read `name`. A loaded OpenMP rules out the other kind."""
        present = self.host.installed - ({_GNU, _INTEL} - self.openmp if self.openmp else set())
        return [runtime for runtime in _known_readers(name) if runtime in present]


def _known_readers(name: str) -> list[str]:
    by_prefix = next((who for start, who in _READERS.items() if name.startswith(start)), ())
    counts = [r.name for r in runtimes.RUNTIMES.values() if name in r.thread_variables]
    return list(dict.fromkeys([*by_prefix, *counts]))


def _agrees(case: Case, weaker: str, stronger: str) -> bool:
    wanted, given = case.value(weaker), case.value(stronger)
    if weaker not in THREAD_VARIABLES:
        return (OVERRIDDEN_BY[weaker][stronger](wanted) or given).lower() == given
    if stronger == "OMP_THREAD_LIMIT":
        return first_count(given) >= first_count(wanted)
    return set(map(int, re.findall(r"\d+", given))) == {first_count(wanted)}


def _most_threads(case: Case, name: str) -> int:
    if name == "MKL_DOMAIN_NUM_THREADS":
        return max(map(int, re.findall(r"\d+", case.value(name))), default=0)
    return first_count(case.value(name) or "0") if name in THREAD_VARIABLES else 0


def _conflicts(case: Case) -> Iterator[tuple[str, str]]:
    """Pairs of a variable and one that beats it."""
    for weaker in case.settings:
        for stronger in OVERRIDDEN_BY.get(weaker, {}):
            if stronger in case.settings and not _agrees(case, weaker, stronger):
                yield weaker, stronger
    for weaker in ("OMP_PLACES", "GOMP_CPU_AFFINITY"):
        if weaker in case.settings and case.value("OMP_PROC_BIND") == "false":
            yield weaker, "OMP_PROC_BIND"
        if weaker in case.settings and case.value("KMP_AFFINITY") not in ("", "none"):
            yield weaker, "KMP_AFFINITY"
    if case.value("MKL_THREADING_LAYER") == "sequential":
        for weaker in ("MKL_NUM_THREADS", "MKL_DOMAIN_NUM_THREADS"):
            if _most_threads(case, weaker) > 1:
                yield weaker, "MKL_THREADING_LAYER"
    if {"GOMP_CPU_AFFINITY", "OMP_PLACES"} <= case.settings.keys():
        yield "GOMP_CPU_AFFINITY", "OMP_PLACES"


def overridden(case: Case) -> Iterator[Finding]:
    for weaker, stronger in _conflicts(case):
        if (readers := case.readers(stronger)) and not case.intended(weaker, stronger):
            yield Finding(
                "overridden",
                weaker,
                f"is overridden by {case.shown(stronger)} in {' and '.join(readers)}",
                "remove one of the two, or make them agree",
            )


def _repeats_another(case: Case, name: str) -> bool:
    """Setting every library's variable to one value is a habit that does no harm."""
    for other in case.settings:
        if case.readers(other):
            if {name, other} <= THREAD_VARIABLES and case.value(name) == case.value(other):
                return True
            if name in OVERRIDDEN_BY.get(other, {}) and _agrees(case, other, name):
                return True
    return False


def _alternative(case: Case, name: str) -> str:
    if name in THREAD_VARIABLES and case.readers("OMP_NUM_THREADS"):
        return ", or use OMP_NUM_THREADS"
    return f", or use {_INSTEAD[name]}" if name in _INSTEAD and case.readers("OMP_") else ""


def ignored(case: Case) -> Iterator[Finding]:
    machine = case.host.machine
    for name in case.settings:
        if case.intended(name) or name == DUPLICATES_OK:
            continue
        known = _known_readers(name)
        if name in BINDING_VARIABLES and not machine.can_pin:
            if case.value(name) not in ("false", "none"):
                cause = f"is ignored, as {machine.system} cannot pin threads"
                yield Finding("ignored", name, cause, "remove it")
        elif known and not case.readers(name) and not _repeats_another(case, name):
            cause = f"is ignored, as nothing installed here reads it (it is for {known[0]})"
            if case.host.installed & set(known):
                cause = f"is ignored by {min(case.openmp)}, which this process has loaded"
            yield Finding("ignored", name, cause, f"remove it{_alternative(case, name)}")
        elif known == [_INTEL] and case.mkl_avoids_intel and not _repeats_another(case, name):
            cause = f"is ignored by MKL under {case.shown('MKL_THREADING_LAYER')}"
            yield Finding("ignored", name, cause, f"remove it{_alternative(case, name)}")


def _preloads(case: Case) -> list[str]:
    preload = case.settings.get("LD_PRELOAD")
    return allocators.preloaded(preload.value) if preload else []


def not_installed(case: Case) -> Iterator[Finding]:
    absent = [library for library in _preloads(case) if not is_loadable(library)]
    if absent and case.host.machine.system == "linux":
        which = "" if case.settings["LD_PRELOAD"].borrowed else f" ({absent[0][-80:]!a})"
        problem = f"names a library that is not installed{which}, so the loader passes over it"
        yield Finding("ignored", "LD_PRELOAD", problem, "install it, or correct its path")


def too_many_threads(case: Case) -> Iterator[Finding]:
    machine = case.host.machine
    most = math.ceil(machine.capacity)
    limit = f"this process has CPUs ({len(machine.cpus)})"
    if machine.capacity < len(machine.cpus):
        limit = f"the quota of {machine.quota:g} CPUs can run"
    for name in case.settings:
        if _most_threads(case, name) > most:
            problem = f"asks for more threads than {limit}"
            yield Finding("too-many-threads", name, problem, f"set it to {most} or less")
    threads = first_count(case.value("OMP_NUM_THREADS") or "0")
    for name, setting in case.settings.items():
        cpus = named_cpus(name, setting.value)
        if 0 < len(cpus) < threads <= most and not case.intended(name, "OMP_NUM_THREADS"):
            problem = f"asks for more threads than {name} names CPUs ({len(cpus)})"
            yield Finding("too-many-threads", "OMP_NUM_THREADS", problem, "name a CPU for each")


def outside_mask(case: Case) -> Iterator[Finding]:
    machine = case.host.machine
    for name, setting in case.settings.items():
        outside = named_cpus(name, setting.value) - set(machine.cpus)
        if outside and machine.can_pin:
            which = "" if setting.borrowed else f" ({format_cpus(outside)})"
            problem = f"names CPUs that this process may not use{which}"
            yield Finding("outside-mask", name, problem, f"choose from {format_cpus(machine.cpus)}")


def _openmp_libraries(paths: Collection[str]) -> list[str]:
    """Wheels each bring a copy of GNU OpenMP, and those get on; so they count as one."""
    names = file_names(sorted(set(paths)))
    gnu = [name for name in names if _GNU in runtimes.runtimes_in([name])]
    return gnu[:1] + [name for name in names if _INTEL in runtimes.runtimes_in([name])]


def two_openmp(case: Case) -> Iterator[Finding]:
    preloaded = _openmp_libraries(_preloads(case))
    loaded = _openmp_libraries(case.host.loaded)
    harm = "their pools compete, and may abort the process"
    two = f"two OpenMP runtimes ({', '.join(loaded)}) in this process: {harm}"
    if len(preloaded) > 1:
        yield Finding("two-openmp", "LD_PRELOAD", f"loads two OpenMP runtimes: {harm}", "keep one")
    elif len(loaded) > 1 and preloaded:
        yield Finding("two-openmp", "LD_PRELOAD", f"makes {two}", f"take {preloaded[0]} out of it")
    elif len(loaded) > 1 and runtimes.MKL.name in runtimes.runtimes_in(
        file_names(case.host.loaded)
    ):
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


CHECKS = (overridden, ignored, not_installed, too_many_threads, outside_mask, two_openmp, pinned)
