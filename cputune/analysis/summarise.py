"""Work a run's raw entries out into rows, each with one set of figures that agree."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import geometric_mean

from cputune.analysis import service
from cputune.analysis.costs import plain_cost
from cputune.analysis.disturbance import disturbance
from cputune.analysis.effects import effects
from cputune.analysis.limits import ZERO_RATE, broken_limits, pooled_p99, zero_rates
from cputune.analysis.standings import Standings, groups_in, standings_of
from cputune.records.entries import Slice
from cputune.records.header import BASELINE, Header
from cputune.records.load import MODEL, WORKERS
from cputune.records.profile import TimeProfile
from cputune.records.remarks import Note, Remark
from cputune.records.run import SCORED, Run
from cputune.records.summary import Row, Summary
from cputune.records.verdict import MIN_PAIRS, SAME_WITHIN, Estimate, Outcome, Verdict
from cputune.settings.axes import PACKED
from cputune.settings.params import PARAMS

MAX_CALL_SAMPLE = 200


def clearly_gains(run: Run, standings: Standings, index: int) -> bool:
    """Whether a row is ahead of the baseline by more than luck, confirmed or not."""
    is_measured = run.header.question == "sweep" and index != BASELINE and index in standings
    return is_measured and (standings.estimate(index).low or 0) > SAME_WITHIN


def counted_in(run: Run, verdict: Verdict, standings: Standings) -> Verdict:
    """`verdict` with the number of configurations, and of those that were tried."""
    challengers, failures = run.challengers(), run.failures()
    started = {index for index, failure in failures.items() if failure.status != "not-run"}
    untried = [i for i in challengers if i not in standings and i not in started]
    usable = [c for c in run.candidates[1:] if not c.unsupported]
    waiting = len(untried) + sum(candidate.same_as in untried for candidate in usable)
    return replace(verdict, tried=len(usable) - waiting, total=len(usable))


def unconfirmed_verdict(run: Run, outcome: Outcome, *causes: Remark) -> Verdict:
    """A verdict for a sweep that has no confirmation to go by."""
    notes = tuple(filter(None, [*causes, *run.remarks(None), disturbance(run)]))
    standings, broken, header = shown_standings(run, {}), broken_limits(run), run.header
    verdict = Verdict(
        outcome,
        header.objective,
        notes=notes,
        baseline_breaks=broken.get(BASELINE, ""),
        zero_baseline=BASELINE in zero_rates(run),
        question=header.question,
        at_least=header.at_least,
    )
    out = run.failures().keys() | broken.keys()
    verdict = counted_in(run, verdict, standings)
    usable = [i for i in run.challengers() if i in standings and i not in out]
    if not usable:
        return verdict
    best = max(usable, key=lambda index: standings[index].gain)
    configuration = run.candidates[best].configuration
    estimate = standings.estimate(best)
    leads = outcome in ("inconclusive", "unconfirmed") and clearly_gains(run, standings, best)
    verdict = replace(verdict, candidate=best, configuration=configuration, estimate=estimate)
    return replace(verdict, leader=best if leads else None)


def _with_export(run: Run, verdict: Verdict) -> Verdict:
    """`verdict` with the way to put its best row to use."""
    best, header = run.candidates[verdict.candidate or BASELINE], run.header
    params = dict(best.launches[0].options.get(PARAMS, {})) if best.launches else {}
    own_axes = {param.axis for param in header.params}
    if run.is_service:  # An export carries the count of workers.
        params.pop(WORKERS, None)
        own_axes.discard(WORKERS)
    verdict = replace(verdict, own_params=", ".join(f"{n}={v}" for n, v in params.items()))
    if params and best.configuration.keys() <= own_axes:
        return replace(verdict, export_as="")
    if run.is_service and MODEL in header.workload.parameters:  # A snippet starts no workers.
        is_gunicorn = header.workload.name == "gunicorn"
        return replace(verdict, export_as="gunicorn" if is_gunicorn else "dockerfile")
    is_program = run.is_service or header.workload.kind == "command"
    return replace(verdict, export_as="env" if is_program else "python")


def _baseline_cost(run: Run) -> float:
    """In confirmation if there was one, as that is where the verdict comes from."""
    for stage in reversed(SCORED):
        heats = ([s for s in heat if s.candidate == BASELINE] for heat in run.heats(stage).values())
        if costs := [plain_cost(own, run.header.objective) for own in heats if own]:
            return geometric_mean(costs)
    return math.nan


def _measured(row: Row, slices: Sequence[Slice], cost: float, header: Header) -> Row:
    """Times are scaled to `cost`, which takes out how fast the machine was when the row ran."""
    timings, instances = [piece.timing for piece in slices], len(row.launches)
    scale = cost / plain_cost(slices, header.objective)
    calls, wall_s = sum(t.calls for t in timings), sum(t.wall_s for t in timings)
    seconds = scale * plain_cost(slices, "latency")
    throughput = instances / (seconds + header.gap_s / row.items)
    if header.objective == "throughput":
        throughput = 1 / cost
        if not header.gap_s:
            seconds = instances * cost
    has_tails = all(timing.p99_s for timing in timings)
    sample = sorted(scale * q for t in timings for q in t.quantiles_s)
    flops = header.workload.flops
    return replace(
        row,
        seconds=seconds,
        throughput=throughput,
        p99_seconds=scale * plain_cost(slices, "p99") if has_tails else pooled_p99(timings),
        cpu_seconds=scale * plain_cost(slices, "cpu"),
        gflops=flops * instances / (seconds * row.items) / 1e9 if flops else None,
        switches=sum(t.switches for t in timings) / calls,
        faults=sum(t.faults for t in timings) / calls,
        throttled=sum(t.throttled_s for t in timings) / wall_s,
        call_seconds=tuple(sample[:: len(sample) // MAX_CALL_SAMPLE + 1]),
    )


def _with_payoff(rows: list[Row]) -> list[Row]:
    """Packing pays off against the same configuration unpacked."""
    axis = PACKED.name
    unpacked = {r.apart_from(axis): r for r in rows if r.configuration.get(axis) is False}

    def payoff(row: Row) -> int | None:
        twin, pack_s = unpacked.get(row.apart_from(axis)), row.readback and row.readback.pack_s
        packed = row.configuration.get(axis)
        if not (packed and twin and twin.seconds and row.seconds and pack_s):
            return None
        saved_s = twin.seconds - row.seconds
        return math.ceil(pack_s / saved_s) if saved_s > 0 else None

    return [replace(row, payoff_calls=payoff(row)) for row in rows]


def _against_slowest(rows: list[Row], remarks: list[str]) -> list[Row]:
    """Nothing can be a multiple of a baseline whose rate is 0."""
    if not (unit := min((row.speedup for row in rows if row.speedup), default=0.0)):
        return rows
    said = f"{ZERO_RATE}, so speedups are against the slowest row that has a rate"
    return [replace(rows[BASELINE], reasons=(said, *remarks))] + [
        replace(row, speedup=row.speedup / unit, low=None, high=None) if row.speedup else row
        for row in rows[1:]
    ]


def _twin(row: Row, first: Row) -> Row:
    same = "launch" if row.launches == first.launches else "state, as seen in the worker,"
    reasons = f"the same {same} as {first.label}", *first.reasons
    configuration = row.configuration
    return replace(
        first, index=row.index, configuration=configuration, same_as=first.index, reasons=reasons
    )


def shown_standings(run: Run, finalists: dict[int, Estimate]) -> Standings:
    """The standings around the figures that a verdict states."""
    if run.is_service:
        return service.standings(run)
    gains = {index: math.log(estimate.speedup) for index, estimate in finalists.items()}
    return standings_of(groups_in(run), gains)


def summarise(run: Run) -> Summary:
    verdicts = run.latest(Verdict)
    unfinished = Remark("unfinished")
    verdict = verdicts[-1] if verdicts else unconfirmed_verdict(run, "unconfirmed", unfinished)
    standings, failures = shown_standings(run, verdict.finalists), run.failures()
    verdict = _with_export(run, counted_in(run, verdict, standings))
    is_decided = verdict.outcome in ("improved", "keep")
    confirmed = {i for i, e in verdict.finalists.items() if is_decided or e.samples >= MIN_PAIRS}
    slices, broken, zero = run.scored(), broken_limits(run), zero_rates(run)
    readbacks, baseline_cost = run.readbacks(), _baseline_cost(run)
    remarks: dict[int | None, list[str]] = {}
    for note in run.all(Note):
        remarks.setdefault(note.candidate, []).append(str(note.remark))

    profiles = {profile.candidate: profile for profile in run.all(TimeProfile)}
    rows: list[Row] = []
    for index, candidate in enumerate(run.candidates):
        row = Row(index, candidate.configuration, candidate.launches, "ok")
        row = replace(row, readback=readbacks.get(index), items=candidate.items)
        row = replace(row, profile=profiles.get(index))
        if candidate.unsupported:
            row = replace(row, status="unsupported", reasons=(candidate.unsupported,))
        elif failure := failures.get(index):
            row = replace(
                row, status=failure.status, reasons=(failure.reason,), detail=failure.detail
            )
        elif index in zero:
            reasons = ZERO_RATE, *remarks.get(index, [])
            row = replace(row, status="over-limit", reasons=reasons, throughput=0.0)
        elif index in standings:
            estimate = verdict.finalists.get(index) or standings.estimate(index)
            row = replace(
                row,
                status="over-limit" if index in broken else "ok",
                reasons=tuple(filter(None, [broken.get(index), *remarks.get(index, [])])),
                confirmed=index in confirmed or (index == BASELINE and bool(confirmed)),
                processes=max(estimate.samples, estimate.processes),
                speedup=estimate.speedup,
                low=estimate.low,
                high=estimate.high,
            )
            if run.is_service:
                row = service.measured(row, run)
            else:
                row = _measured(row, slices[index], baseline_cost / estimate.speedup, run.header)
        else:
            ended = verdict.outcome != "unconfirmed"
            reason = "not reached within the budget" if ended else "not reached yet"
            row = replace(row, status="not-run", reasons=(reason,))
        rows.append(row)
    if BASELINE in zero:
        rows = _against_slowest(rows, remarks.get(BASELINE, []))
    rows = [
        row if candidate.same_as is None else _twin(row, rows[candidate.same_as])
        for row, candidate in zip(rows, run.candidates, strict=True)
    ]
    header = replace(run.header, candidates=tuple(run.candidates))
    return Summary(header, tuple(_with_payoff(rows)), effects(rows), verdict)
