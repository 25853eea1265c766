"""Variables that another one overrides. The order differs from runtime to runtime."""

from collections.abc import Iterator

from cputune.doctor.case import GNU, INTEL, Case
from cputune.doctor.findings import Finding
from cputune.settings.syntax import first_count
from cputune.settings.variables import (
    BINDING_VARIABLES,
    KMP_BINDING_TYPES,
    KMP_UNBOUND_TYPES,
    OVERRIDDEN_BY,
    THREAD_VARIABLES,
    domain_counts,
)

_DOMAINS = "MKL_DOMAIN_NUM_THREADS"

Conflict = tuple[str, str, list[str]]
"""A variable, one that beats it, and the runtimes here in which it does."""


def agrees(case: Case, weaker: str, stronger: str) -> bool:
    wanted, given = case.value(weaker), case.value(stronger)
    if weaker not in THREAD_VARIABLES:
        return (OVERRIDDEN_BY[weaker][stronger](wanted) or given).lower() == given
    if stronger == "OMP_THREAD_LIMIT":
        return first_count(given) >= first_count(wanted)
    if stronger != _DOMAINS:
        return first_count(given) == first_count(wanted)
    counts = domain_counts(given)
    if "MKL_NUM_THREADS" in case.settings:
        counts.pop("ALL", None)
    return set(counts.values()) <= {first_count(wanted)}


def _thread_conflicts(case: Case) -> Iterator[Conflict]:
    for weaker in case.settings:
        if weaker in BINDING_VARIABLES:
            continue
        for stronger in OVERRIDDEN_BY.get(weaker, {}):
            if stronger in case.settings and not agrees(case, weaker, stronger):
                yield weaker, stronger, case.readers(stronger)
    if case.value("MKL_THREADING_LAYER") == "sequential":
        for weaker in ("MKL_NUM_THREADS", _DOMAINS):
            if case.most_threads(weaker) > 1:
                yield weaker, "MKL_THREADING_LAYER", case.readers("MKL_THREADING_LAYER")


def _gnu_binding(case: Case) -> list[tuple[str, str]]:
    if case.value("OMP_PROC_BIND") == "false":
        return [("OMP_PLACES", "OMP_PROC_BIND"), ("GOMP_CPU_AFFINITY", "OMP_PROC_BIND")]
    return [("GOMP_CPU_AFFINITY", "OMP_PLACES")]


def _intel_binding(case: Case) -> list[tuple[str, str]]:
    standard = ["OMP_PLACES", "OMP_PROC_BIND"]
    words = {word.strip() for word in case.value("KMP_AFFINITY").split(",")}
    if types := words & (KMP_BINDING_TYPES | KMP_UNBOUND_TYPES):
        if types <= KMP_UNBOUND_TYPES and case.value("OMP_PROC_BIND") == "false":
            standard.remove("OMP_PROC_BIND")  # both say not to bind
        return [(weaker, "KMP_AFFINITY") for weaker in ("GOMP_CPU_AFFINITY", *standard)]
    if "GOMP_CPU_AFFINITY" in case.settings:
        return [(weaker, "GOMP_CPU_AFFINITY") for weaker in standard]
    return [("OMP_PLACES", "OMP_PROC_BIND")] if case.value("OMP_PROC_BIND") == "false" else []


def _binding_conflicts(case: Case) -> Iterator[Conflict]:
    beaten = {GNU: _gnu_binding(case), INTEL: _intel_binding(case)}
    for weaker, stronger in dict.fromkeys([*beaten[GNU], *beaten[INTEL]]):
        if weaker in case.settings and stronger in case.settings:
            readers = [r for r in case.readers(stronger) if (weaker, stronger) in beaten[r]]
            yield weaker, stronger, readers


def overridden(case: Case) -> Iterator[Finding]:
    for weaker, stronger, readers in (*_thread_conflicts(case), *_binding_conflicts(case)):
        if readers and not case.intended(weaker, stronger):
            yield Finding(
                "overridden",
                weaker,
                f"is overridden by {case.shown(stronger)} in {' and '.join(readers)}",
                "remove one of the two, or make them agree",
            )
