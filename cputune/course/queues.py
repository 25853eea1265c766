"""Lesson 9: latency against load, in a measured queue and in a simulated one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import altair as alt
import numpy as np

from cputune.api.result import Result
from cputune.charts import style
from cputune.course import drawing
from cputune.course.finding import Finding
from cputune.course.sweeps import outcome
from cputune.errors import InputError
from cputune.units import duration

SIMULATED_REQUESTS = 200_000
SIMULATED_LOADS = [step / 20 for step in range(1, 19)]
# A queue alone stays well within this factor of its simulation, even in a short run.
DISTURBED = 3.0
# The p99 of a short run rests on a few requests, so a smaller ratio may be chance.
CLEAR_TAIL_RATIO = 1.5


def simulated_p99(service_s: float, load: float) -> float:
    """For one server with a fixed service time and Poisson arrivals. Nothing is measured."""
    if not (service_s > 0 and 0 < load < 1):
        raise InputError(
            f"service_s={service_s}, load={load} is not valid; use a time above 0 and a load "
            "between 0 and 1. From a load of 1, the queue grows without end."
        )
    gaps_s = np.random.default_rng(0).exponential(service_s / load, SIMULATED_REQUESTS)
    # A request waits for the work that has piled up since the queue was last empty.
    backlog_s = np.cumsum(service_s - gaps_s)
    waits_s = backlog_s - np.minimum(np.minimum.accumulate(backlog_s), 0)
    return service_s + float(np.percentile(waits_s, 99))


def tails(latencies: Mapping[float, Sequence[float]], service_s: float) -> Finding:
    """The measured latencies at each load, beside a simulation of the same queue."""
    if not latencies or not all(map(len, latencies.values())):
        raise InputError("there are no latencies; give a list of them for each load.")
    found = {load: np.percentile(latencies[load], [50, 99]) for load in sorted(latencies)}
    sentences = [
        f"At a load of {load:.0%}, the median was {duration(median)} and the p99 {duration(p99)}, "
        f"{p99 / service_s:.1f}x the service time."
        for load, (median, p99) in found.items()
    ]
    stable = [load for load in found if load < 1]
    if any(found[load][1] > DISTURBED * simulated_p99(service_s, load) for load in stable):
        sentences.append(
            "That is far more than the queue alone explains: something paused this process, "
            "probably another program. A real server suffers from that too."
        )
    lines = {
        "p99, measured": [(load, 1e3 * float(p99)) for load, (_, p99) in found.items()],
        "p99, simulated": [(n, 1e3 * simulated_p99(service_s, n)) for n in SIMULATED_LOADS],
        "median, measured": [(load, 1e3 * float(median)) for load, (median, _) in found.items()],
    }
    chart = drawing.curves(
        style.title("Latency against load", "The simulated line is a calculation."),
        lines,
        alt.X("x:Q", title="load", axis=alt.Axis(format="%", tickCount=5)),
        alt.Y("y:Q", title="milliseconds", axis=alt.Axis(tickCount=5)),
    )
    return Finding(sentences, [chart])


def spacing(
    even: Sequence[float], at_random: Sequence[float], service_s: float, load: float
) -> Finding:
    """The latencies of evenly spaced requests, against those of random ones at the same load."""
    if not (len(even) and len(at_random)):
        raise InputError("there are no latencies; give a list of them for each kind of arrival.")
    even_s, random_s = (float(np.percentile(each, 99)) for each in (even, at_random))
    expected_s = simulated_p99(service_s, load)
    sentences = [
        f"The p99 was {duration(even_s)} with even spacing, and {duration(random_s)} at random.",
        f"If nothing paused the process, a calculation gives {duration(service_s)} and "
        f"{duration(expected_s)}.",
    ]
    if random_s < CLEAR_TAIL_RATIO * even_s:
        sentences.append(
            "The cost of bunches did not show in this run. Pauses make a queue too, however "
            "the requests arrive. Close other programs, and run both cells again."
        )
    elif random_s > DISTURBED * expected_s:
        sentences.append("The random run was worse, but by more than bunches alone explain.")
    else:
        sentences.append("The load was the same, so in this run it was the bunches that cost.")
    times = {"evenly spaced": even_s, "at random": random_s}
    return Finding(sentences, drawing.durations(times, "p99", f"At a load of {load:.0%}."))


def second_place(result: Result) -> Finding:
    """A sweep over one place and two, and whether the capacity more than doubled."""
    shown, verdict = outcome(result), result.verdict
    capacities = [
        f"Row {row.index} ({row.label}) had a capacity of {result.summary.figure(row)}."
        if row.throughput
        else f"No capacity was established for row {row.index} ({row.label})."
        for row in result.summary.rows
        if row.status == "ok" and row.same_as is None
    ]
    if verdict.zero_baseline or not (verdict.pairs and verdict.low and verdict.high):
        answer = "This run measured too little to compare the gain with 2x."
    elif verdict.noted("generator-late") or verdict.noted("generator-ceiling"):
        answer = "The load generator fell behind, so this run cannot compare the gain with 2x."
    elif verdict.low > 2:
        answer = "The whole interval lies above 2x, so the capacity more than doubled."
    elif verdict.high < 2:
        answer = "The whole interval lies below 2x, so the capacity less than doubled."
    else:
        answer = "The interval includes 2x, so this run cannot tell more than double from less."
    return replace(shown, sentences=[*shown.sentences, *capacities, answer])
