"""A service's probes and trials, as the standings, limits and rows that any sweep has."""

import math
from dataclasses import replace
from statistics import fmean, median

from cputune.analysis import capacity
from cputune.analysis.layouts import by_candidate, levels, limit_of, reported_rate
from cputune.analysis.standings import Standing, Standings
from cputune.records.header import BASELINE
from cputune.records.load import Probe, Trial
from cputune.records.run import Run
from cputune.records.summary import Row
from cputune.records.verdict import ZERO_RATE
from cputune.units import size


def standings(run: Run) -> Standings:
    """Rows whose rate is 0 are there only to count as tried."""
    found, rows = levels(run), {}
    unit = found[BASELINE].log_rate if BASELINE in found else 0.0
    for index, probes in by_candidate(run, Probe).items():
        gain, variance = 0.0, 0.0
        if level := found.get(index):
            gain, variance = level.log_rate - unit, level.own_variance + level.family_variance
        rows[index] = Standing(gain, variance, len({probe.heat for probe in probes}), 0.0, 0.0)
    return Standings(rows if BASELINE in rows else {})


def broken_limits(run: Run) -> dict[int, str]:
    found, most = {}, run.header.limits.get("memory", math.inf)
    readbacks = run.readbacks()
    for index, probes in by_candidate(run, Probe).items():
        if capacity.misses_alone(probes, limit_of(run)):
            found[index] = ZERO_RATE
        elif index in readbacks and (used := readbacks[index].peak_bytes) > most:
            found[index] = f"memory {size(used)} is over the limit of {size(most)}"
    return found


def measured(row: Row, run: Run) -> Row:
    """`seconds` is the latency of a request sent alone. Only trials give a throughput."""
    probes = by_candidate(run, Probe)[row.index]
    trials = by_candidate(run, Trial).get(row.index, [])
    row = replace(
        row,
        seconds=median(probe.alone_s for probe in probes),
        cpu_seconds=fmean(probe.cpu_s for probe in probes),
        trials=tuple(trials),
    )
    if (rate := reported_rate(run, row.index)) is None:
        unshown = f"no rate was shown to hold, as {capacity.why_no_rate(trials)}"
        reason = f"{unshown}, so its speedup is an estimate"
        if row.baseline:  # its reason is printed under the verdict, away from its row
            reason = f"with your current settings, {unshown}"
        return replace(row, reason="; ".join(filter(None, [row.reason, reason])))
    nearest = min((t for t in trials if t.held and t.rate >= rate), key=lambda t: t.rate)
    return replace(row, throughput=rate, p99_seconds=nearest.p99_s)
