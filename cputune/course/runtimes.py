"""Lesson 6: threading runtimes, waiting, and instruction sets."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cputune.api.result import Result
from cputune.course import drawing
from cputune.course.evidence import Evidence
from cputune.course.finding import Finding
from cputune.records.summary import Row
from cputune.settings.axes import ISA

# CPU time is counted in ticks, so a smaller ratio may be rounding.
CLEAR_CPU_RATIO = 1.25
CORE_TYPE = "OPENBLAS_CORETYPE"
# By OpenBLAS's name: the usual one, then what NumPy calls the feature before and since 2.4.
OPENBLAS_SETS = {
    "Nehalem": ("SSE4", "SSE42", "X86_V2"),
    "Sandybridge": ("AVX", "AVX", "X86_V3"),
    "Haswell": ("AVX2", "AVX2", "X86_V3"),
    "SkylakeX": ("AVX-512", "AVX512_SKX", "X86_V4"),
}


def _against_first(evidence: Evidence, name: Callable[[Row], str]) -> list[str]:
    first = evidence.rows[:1]
    return [
        evidence.contrast(row, first[0]).told(name(row), name(first[0]))
        for row in evidence.rows[1:]
    ]


def against_first(result: Result, axis: str) -> Finding:
    """Each value of one axis against the first that was measured."""
    evidence = Evidence(result)
    sentences = _against_first(evidence, lambda row: f"{axis}={row.configuration[axis]}")
    for row, gap in zip(evidence.missing, evidence.gaps, strict=True):
        # A lower cap ran with the same settings, so it is the CPU that refuses this one.
        lacking = axis == ISA.name and row.status == "unsupported" and _above(row, evidence.rows)
        lack = f"{evidence.name(row)} was not measured: the CPU does not have those instructions."
        sentences.append(lack if lacking else gap)
    return Finding(sentences, drawing.call_times(evidence), [result])


def _above(row: Row, measured: list[Row]) -> bool:
    own, *others = (ISA.values.index(each.configuration[ISA.name]) for each in (row, *measured))
    return bool(others) and own > max(others)


def openblas_sets() -> dict[str, list[str]]:
    """`env=` for each instruction set that this CPU has; empty unless NumPy has x86 OpenBLAS."""
    config: Any = np.show_config(mode="dicts")
    simd = config["SIMD Extensions"]
    present = {*simd.get("baseline", ()), *simd.get("found", ())}
    names = [name for name, (_, *features) in OPENBLAS_SETS.items() if present & set(features)]
    openblas = "openblas" in config["Build Dependencies"]["blas"]["name"]
    return {CORE_TYPE: names} if openblas and names else {}


def instruction_sets(result: Result) -> Finding:
    """A race over `openblas_sets`, in the names that the instruction sets go by."""
    evidence = Evidence(result)
    if not any(CORE_TYPE in row.configuration for row in result.summary.rows):
        return Finding(["This needs an x86 CPU and a NumPy with OpenBLAS; see the last cell."])

    def name(row: Row) -> str:
        value = str(row.configuration[CORE_TYPE])
        return OPENBLAS_SETS.get(value, (value,))[0]

    chart = drawing.durations({name(row): evidence.seconds(row) for row in evidence.rows})
    return Finding([*_against_first(evidence, name), *evidence.gaps], chart, [result])


def waiting(result: Result) -> Finding:
    """What spinning buys in time, and what it costs in CPU."""
    evidence = Evidence(result)
    spin, sleep = evidence.row(wait="spin"), evidence.row(wait="sleep")
    if not (spin and sleep and spin.cpu_seconds and sleep.cpu_seconds):
        return Finding(evidence.gaps, results=[result])
    ratio = spin.cpu_seconds / sleep.cpu_seconds
    busy = [(row.cpu_seconds or 0) * (row.throughput or 0) for row in (spin, sleep)]
    sentences = [
        evidence.contrast(spin, sleep).told("A call on a spinning pool", "one on a sleeping pool"),
        f"Spinning used {ratio:.1f}x the CPU time: it kept {busy[0]:.2f} CPUs busy, against "
        f"{busy[1]:.2f}."
        if ratio >= CLEAR_CPU_RATIO
        else f"The extra CPU time of spinning did not show ({ratio:.2f}x that of sleeping).",
    ]
    cpu = {"wait=spin": spin.cpu_seconds, "wait=sleep": sleep.cpu_seconds}
    remark = "Over all threads, with the gap before the call."
    cost = drawing.durations(cpu, "CPU time per call", remark)
    return Finding(sentences, [*drawing.call_times(evidence), *cost], [result])
