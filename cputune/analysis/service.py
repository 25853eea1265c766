"""A service's probes and trials, as the standings and rows that any sweep has."""

import math
from dataclasses import replace
from statistics import fmean, median

from cputune.analysis import capacity
from cputune.analysis.service_levels import Level, by_candidate, levels, limit_of, reported_rate
from cputune.analysis.standings import Standing, Standings
from cputune.records.header import BASELINE
from cputune.records.load import WORKERS, Probe, Trial
from cputune.records.remarks import Remark
from cputune.records.run import Run
from cputune.records.summary import Row
from cputune.records.verdict import Verdict
from cputune.settings.axes import label

# A server that computes for less than this share of a request's latency mostly waits.
BUSY_SHARE = 1 / 3


def standings(run: Run) -> Standings:
    """Rows whose rate is 0 are there only to count as tried."""
    found, rows = levels(run), {}
    unit = found[BASELINE].log_rate if BASELINE in found else 0.0
    for index, probes in by_candidate(run, Probe).items():
        level = found.get(index, Level(unit, frozenset(), 0.0, 0.0))
        rows[index] = Standing(
            level.log_rate - unit,
            level.own_variance,
            processes=len({probe.heat for probe in probes}),
            stalls=0.0,
            slice_noise=0.0,
            family=level.family,
            family_variance=level.family_variance,
        )
    return Standings(rows if BASELINE in rows else {})


def zero_rates(run: Run) -> set[int]:
    probes = by_candidate(run, Probe)
    return {index for index in probes if capacity.misses_alone(probes[index], limit_of(run))}


def mostly_waits(run: Run, index: int) -> bool:
    probes = by_candidate(run, Probe)[index]
    return sum(probe.cpu_s for probe in probes) < BUSY_SHARE * sum(p.alone_s for p in probes)


def unit_rate(run: Run) -> float:
    """The rate that speedups multiply: the baseline's, in confirmation if there was one.

    Against a baseline that holds no rate, a speedup is itself a rate.
    """
    if (level := levels(run).get(BASELINE)) is None:
        return 1.0
    own = [t for t in run.latest(Trial) if t.candidate == BASELINE and t.stage == "confirm"]
    return math.exp(
        fmean([*map(capacity.log_capacity, capacity.by_server(own))] or [level.log_rate])
    )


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
    if (held := reported_rate(run, row.index)) is None:
        unshown = f"no rate was shown to hold, as {capacity.why_no_rate(trials)}"
        reason = f"{unshown}, so its speedup is an estimate"
        if row.baseline:  # its reason is printed under the verdict, away from its row
            reason = f"with your current settings, {unshown}"
        return replace(row, reasons=(*row.reasons, reason))
    nearest = min((t for t in trials if t.held and t.rate >= held), key=lambda t: t.rate)
    estimate = unit_rate(run) * (row.speedup or 1.0)
    return replace(
        row, throughput=estimate, safe_rate=min(held, estimate), p99_seconds=nearest.p99_s
    )


def why_rate_is_zero(run: Run, index: int) -> Remark:
    probes = by_candidate(run, Probe)[index]
    misses, requests = sum(p.misses for p in probes), sum(p.requests for p in probes)
    data = {"misses": misses, "requests": requests, "limit_s": limit_of(run)}
    return Remark("misses-alone", data | {"median_s": median(p.alone_s for p in probes)})


def why_none_fits(run: Run) -> list[Remark]:
    """Empty if the quickest row holds some rate, and only breaks the limit on memory."""
    if (best := min(run.all(Probe), key=lambda probe: probe.alone_s).candidate) in levels(run):
        return []
    settings = label(run.candidates[best].configuration)
    return [Remark("quickest-misses", {"settings": settings, **why_rate_is_zero(run, best).data})]


def rates_held(run: Run, verdict: Verdict) -> list[Remark]:
    """The two rates whose ratio is a verdict's speedup, and the safe rate."""
    subjects: dict[int, dict[str, int]] = {}
    rates, found = {BASELINE: unit_rate(run)}, []
    if verdict.candidate is not None and verdict.estimate:
        subjects[verdict.candidate] = {"is_winner": verdict.improved}
        rates[verdict.candidate] = rates[BASELINE] * verdict.estimate.speedup
    current = {"workers": int(run.candidates[BASELINE].configuration[WORKERS])}
    if verdict.baseline_breaks:
        found.append(Remark("current-workers", current))
    else:
        subjects[BASELINE] = current
    for index, subject in subjects.items():
        data = {"limit_s": limit_of(run), **subject}
        if reported_rate(run, index):
            found.append(Remark("holds-rate", {"per_second": rates[index], **data}))
        else:
            why = capacity.why_no_rate(by_candidate(run, Trial)[index])
            found.append(Remark("no-rate", {"why": why, **data}))
    advised = verdict.candidate if verdict.improved and verdict.candidate else BASELINE
    if advised in subjects and (safe := reported_rate(run, advised)):
        data = {"per_second": min(safe, rates[advised]), "is_baseline": advised == BASELINE}
        found.append(Remark("safe-rate", data))
    return found
