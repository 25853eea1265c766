"""Lesson 2: scaling, Amdahl's law, oversubscription and quotas."""

from typing import Any

import altair as alt

from cputune.api.result import Result
from cputune.charts import style
from cputune.course import drawing
from cputune.course.evidence import Evidence
from cputune.course.finding import Finding
from cputune.course.racing import usable_cores
from cputune.errors import InputError
from cputune.hardware import detect
from cputune.hardware.cpulist import format_cpus
from cputune.hardware.machine import Machine
from cputune.records.summary import Row
from cputune.units import counted

CROWDING = 4
PERIOD_MS, PERIODS_SHOWN = 100, 3


def amdahl(serial: float, threads: float) -> float:
    """The speedup if the share `serial` of one thread's time cannot be divided."""
    return 1 / (serial + (1 - serial) / threads)


def serial_share(speedup: float, threads: int) -> float:
    """The share for which Amdahl's law gives this speedup."""
    return (threads / speedup - 1) / (threads - 1)


def _count(row: Row) -> int:
    return int(row.configuration["threads"])


def scaling(result: Result) -> Finding:
    """The most threads against one, and the serial share that would explain it."""
    evidence = Evidence(result)
    one, most = evidence.row(threads=1), max(evidence.rows, key=_count, default=None)
    if not one or not most or most is one:
        alone = "Scaling needs 1 thread and a higher count, and this run did not measure both."
        return Finding([alone, *evidence.gaps], results=[result])
    count, contrast = _count(most), evidence.contrast(most, one)
    name = result.run.header.workload.name
    sentences = [contrast.told(f"For {name}, a call on {count} threads", "one on 1 thread")]
    if contrast.faster and contrast.speedup < count:
        share = serial_share(contrast.speedup, count)
        sentences.append(
            f"That is {contrast.speedup / count:.0%} of the ideal {count}x, as if {share:.0%} of "
            "the work could not be shared."
        )
    elif contrast.faster:
        sentences.append(f"That reaches the ideal {count}x. More than that is often noise.")
    gains = {_count(row): evidence.contrast(row, one).speedup for row in evidence.rows}
    chart = drawing.curves(
        style.title("Speedup over one thread", style.UNCONFIRMED),
        {"measured": sorted(gains.items()), "ideal": [(1, 1), (count, count)]},
        alt.X(
            "x:Q",
            title="threads",
            scale=alt.Scale(domain=[1, count], nice=False),
            axis=alt.Axis(values=sorted(gains), format="d", labelOverlap="greedy"),
        ),
        alt.Y("y:Q", title="speedup", axis=alt.Axis(labelExpr=style.TIMES, tickCount=5)),
    )
    return Finding([*sentences, *evidence.gaps], [*drawing.call_times(evidence), chart], [result])


def amdahl_curves(*serial: float, threads: int = 64) -> Finding:
    if not serial or not all(0 < share <= 1 for share in serial):
        raise InputError(f"{serial} are not serial shares; give numbers above 0 and up to 1.")
    lines = {
        f"{100 * share:g}% serial": [(n, amdahl(share, n)) for n in range(1, threads + 1)]
        for share in serial
    }
    chart = drawing.curves(
        style.title("Amdahl's law", "A formula, not a measurement."),
        lines,
        alt.X("x:Q", title="threads", scale=alt.Scale(domain=[1, threads], nice=False)),
        alt.Y("y:Q", title="speedup", axis=alt.Axis(labelExpr=style.TIMES, tickCount=5)),
    )
    worst = max(serial)
    sentence = (
        f"With {100 * worst:g}% serial, {threads} threads give {amdahl(worst, threads):.1f}x, "
        f"and no number of them gives more than {1 / worst:.3g}x."
    )
    return Finding([sentence], [chart])


def crowd(machine: Machine | None = None) -> dict[str, Any]:
    """Axes for one thread to a CPU and for four; on two CPUs where they can be chosen."""
    machine = machine or detect.machine()
    if not machine.can_pin:
        return {"threads": [len(machine.cpus), CROWDING * len(machine.cpus)]}
    cpus = machine.placement("cores", min(2, usable_cores(machine)))
    return {"threads": [len(cpus), CROWDING * len(cpus)], "affinity": format_cpus(cpus)}


def oversubscription(result: Result) -> Finding:
    evidence = Evidence(result)
    sentences = []
    if len(evidence.rows) > 1:
        few, *_, many = sorted(evidence.rows, key=_count)
        sentences = [
            evidence.contrast(many, few).told(
                f"On the same CPUs, a pool of {_count(many)}", f"a pool of {_count(few)}"
            ),
            f"Context switches per call: {many.switches or 0:,.1f} with {_count(many)} threads, "
            f"{few.switches or 0:,.1f} with {_count(few)}.",
        ]
    return Finding([*sentences, *evidence.gaps], drawing.call_times(evidence), [result])


def running_ms(quota: float, threads: int) -> float:
    """How long busy threads, each on a CPU of its own, run before a period's quota is spent."""
    return PERIOD_MS * min(quota / threads, 1)


def quota(cpus: float, threads: list[int]) -> Finding:
    """When busy threads run and when they are frozen, under a limit of `cpus`."""
    if cpus <= 0 or min(threads, default=0) < 1:
        raise InputError(f"cpus={cpus}, threads={threads} is not valid; use numbers above 0.")
    spans = [
        {"name": f"threads={count}", "state": state, "from": start + a, "to": start + b}
        for count in threads
        for start in range(0, PERIODS_SHOWN * PERIOD_MS, PERIOD_MS)
        for state, a, b in (
            ("running", 0, running_ms(cpus, count)),
            ("frozen", running_ms(cpus, count), PERIOD_MS),
        )
    ]
    colours = alt.Scale(domain=["running", "frozen"], range=[style.BLUE, style.ORANGE])
    layer = (
        style.source(spans)
        .mark_bar(height=16)
        .encode(
            x=alt.X("from:Q", title="milliseconds", axis=alt.Axis(tickCount=6)),
            x2="to:Q",
            y=style.by_name(),
            color=alt.Color("state:N", scale=colours, legend=alt.Legend(title=None)),
        )
    )
    heading = style.title(f"Under a quota of {cpus:g} CPUs", "A calculation, not a measurement.")
    chart = alt.LayerChart(layer=[layer], title=heading, width=460, height=28 * len(threads))
    here, busy = detect.machine(), running_ms(cpus, max(threads))
    limit = f"a quota of {here.quota:g} CPUs" if here.quota else "no quota"
    sentences = [
        f"With threads={max(threads)}, the process runs for {busy:.3g} ms of each {PERIOD_MS} and "
        f"is frozen for {PERIOD_MS - busy:.3g}.",
        f"This notebook may use {counted(len(here.cpus), 'CPU')}, and has {limit}.",
    ]
    return Finding(sentences, [chart])
