"""Lesson 3: example machines, KMP_AFFINITY, and where threads really ran."""

from collections.abc import Collection, Mapping
from typing import Any

import altair as alt

from cputune.api.result import Result
from cputune.charts.machine import picture
from cputune.charts.render import offline
from cputune.course import drawing
from cputune.course.evidence import Evidence
from cputune.course.finding import Finding
from cputune.errors import InputError
from cputune.hardware import detect
from cputune.hardware.cpulist import format_cpus, parse_cpus
from cputune.hardware.machine import Machine
from cputune.hardware.placement import Cpu
from cputune.settings.space import affinity_modes
from cputune.units import counted

SERVER = Machine(
    "Example, not a real machine: 2 sockets of 8 cores, 2 CPUs to a core",
    tuple(
        Cpu(n, core=n % 16, socket=n % 16 // 8, node=n % 16 // 8, l3=n % 16 // 4 * 4)
        for n in range(32)
    ),
    online=32,
)
LAPTOP = Machine(
    "Example, not a real machine: 4 fast cores of 2 CPUs each, and 4 slow cores",
    tuple(Cpu(n, core=n - n % 2 if n < 8 else n, node=0, l3=0, fast=n < 8) for n in range(12)),
    online=12,
)


def placements(machine: Machine, threads: int, modes: list[str]) -> Finding:
    """A picture for each mode, with the same number of threads."""
    charts = [picture(machine, machine.placement(mode, threads)) for mode in modes]
    for mode, chart in zip(modes, charts, strict=True):
        chart.title.text = f'affinity="{mode}", {threads} threads'
    return Finding([f"{machine.model}. These are placements; nothing was timed."], charts)


def kmp_compact(machine: Machine, threads: int, permute: int = 0, offset: int = 0) -> list[int]:
    """The CPU of each thread under granularity=fine,compact,PERMUTE,OFFSET.

    It sorts by socket, core and sibling. The runtime may know more levels, such as caches.
    """
    if permute not in (0, 1, 2) or offset < 0 or threads < 1:
        raise InputError(
            f"threads={threads}, permute={permute}, offset={offset} is not valid; use a thread "
            "or more, a permute of 0, 1 or 2, and an offset from 0."
        )

    def key(cpu: Cpu) -> tuple[int, ...]:
        cores = sorted({other.core for other in machine.topology if other.socket == cpu.socket})
        siblings = [other.id for other in machine.topology if other.core == cpu.core]
        levels = (cpu.socket, cores.index(cpu.core), siblings.index(cpu.id))
        return levels[::-1][:permute] + levels[: len(levels) - permute]

    order = sorted(machine.topology, key=key)
    return [order[(offset + thread) % len(order)].id for thread in range(threads)]


def kmp_picture(machine: Machine, threads: int, permute: int, offset: int) -> alt.LayerChart:
    chart = picture(machine, kmp_compact(machine, threads, permute, offset))
    chart.title.subtitle = [machine.model, *chart.title.subtitle]
    chart.title.text = f"granularity=fine,compact,{permute},{offset} with {threads} threads"
    return offline(chart)


def two_threads(machine: Machine | None = None) -> dict[str, Any]:
    """Axes that put two threads in each way that this machine has, and both on one CPU."""
    machine = machine or detect.machine()
    modes = {machine.placement(mode, 2): mode for mode in reversed(affinity_modes(machine))}
    return {"threads": 2, "affinity": ["none", *reversed(modes.values()), str(machine.cpus[0])]}


def _named(cpus: Collection[int]) -> str:
    return f"{'CPUs' if len(cpus) > 1 else 'CPU'} {format_cpus(cpus)}"


def pinning(result: Result) -> Finding:
    """Each placement against leaving it to the system."""
    evidence = Evidence(result)
    free, sentences = evidence.row(affinity="none"), []
    for row in evidence.rows:
        if free and row is not free:
            cpus = set(row.launches[0].cpus)
            where = f"all on {_named(cpus)}" if len(cpus) == 1 else f"spread over {_named(cpus)}"
            change = (
                f'With its threads {where} (affinity="{row.configuration["affinity"]}"), a call'
            )
            sentences.append(evidence.contrast(row, free).told(change, "an unpinned one"))
    return Finding([*sentences, *evidence.gaps], drawing.call_times(evidence), [result])


def _pinning(masks: Mapping[str, int]) -> str:
    pinned = {mask: count for mask, count in masks.items() if len(parse_cpus(mask)) == 1}
    count = sum(pinned.values())
    if count < 2:
        return "1 thread was pinned" if count else "no thread was pinned"
    if count == len(pinned):
        return f"{count} threads were pinned, each to a CPU of its own"
    return f"{count} threads were pinned, and shared {counted(len(pinned), 'CPU')}"


def masks(result: Result) -> Finding:
    """For each OpenMP runtime, whether the kernel saw KMP_AFFINITY pin any thread."""
    evidence = Evidence(result)
    sentences, blocks = [], {}
    for row in evidence.rows:
        name = {"intel": "Intel OpenMP", "gnu": "GNU OpenMP"}[str(row.configuration["runtime"])]
        if not row.readback or not row.readback.masks:
            sentences.append(f"Under {name}, this system reported no masks.")
            continue
        sentences.append(f"Under {name}, {_pinning(row.readback.masks)}.")
        blocks[f"{name}: every thread of the process, NumPy's included"] = "\n".join(
            f"{counted(number, 'thread')} may run on {_named(parse_cpus(mask))}"
            for mask, number in sorted(row.readback.masks.items())
        )
    return Finding([*sentences, *evidence.gaps], results=[result], blocks=blocks)
