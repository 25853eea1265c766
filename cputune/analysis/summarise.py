"""Work a run's raw entries out into rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from cputune.analysis import stats
from cputune.analysis.effects import effects
from cputune.engine.race import race_standings
from cputune.engine.schedule import race_verdict
from cputune.records.entries import Note, Readback, Slice, Timing
from cputune.records.header import BASELINE
from cputune.records.run import Run
from cputune.records.summary import Row, Summary
from cputune.records.verdict import Estimate, Verdict

MAX_CALL_SAMPLE = 200


def _by_candidate(heats: Iterable[list[Slice]]) -> dict[int, list[Timing]]:
    timings: dict[int, list[Timing]] = {}
    for piece in (piece for heat in heats for piece in heat):
        timings.setdefault(piece.candidate, []).append(piece.timing)
    return timings


def _measured(row: Row, timings: Sequence[Timing], flops: float | None) -> Row:
    def typical(values: Iterable[float]) -> float:
        """Averaged as the stage's speedups are."""
        logs = [math.log(value) for value in values]
        return math.exp(fmean(logs) if row.confirmed else stats.trimmed(logs)[0])

    calls, wall_s = sum(t.calls for t in timings), sum(t.wall_s for t in timings)
    seconds = typical(t.elapsed_s / t.calls for t in timings)
    if row.confirmed:
        seconds = sum(t.elapsed_s for t in timings) / calls
    tails = [t.p99_s for t in timings if t.p99_s]
    sample = sorted(q for t in timings for q in t.quantiles_s)
    return replace(
        row,
        seconds=seconds,
        throughput=calls / wall_s
        if row.confirmed
        else typical(t.calls / t.wall_s for t in timings),
        p99_seconds=typical(tails) if len(tails) == len(timings) else None,
        cpu_seconds=sum(t.cpu_s for t in timings) / calls,
        gflops=flops * len(row.launches) / seconds / 1e9 if flops else None,
        switches=sum(t.switches for t in timings) / calls,
        faults=sum(t.faults for t in timings) / calls,
        throttled=sum(t.throttled_s for t in timings) / wall_s,
        call_seconds=tuple(sample[:: len(sample) // MAX_CALL_SAMPLE + 1]),
    )


def _with_payoff(rows: list[Row]) -> list[Row]:
    """Packing pays off against the same configuration unpacked."""

    def twin_key(row: Row) -> frozenset[object]:
        return frozenset(item for item in row.configuration.items() if item[0] != "packed")

    unpacked = {twin_key(r): r for r in rows if r.configuration.get("packed") is False}

    def payoff(row: Row) -> int | None:
        twin, pack_s = unpacked.get(twin_key(row)), row.readback and row.readback.pack_s
        if not (
            row.configuration.get("packed") and twin and twin.seconds and row.seconds and pack_s
        ):
            return None
        saved_s = twin.seconds - row.seconds
        return math.ceil(pack_s / saved_s) if saved_s > 0 else None

    return [replace(row, payoff_calls=payoff(row)) for row in rows]


def summarise(run: Run) -> Summary:
    verdicts = run.latest(Verdict)
    verdict = verdicts[-1] if verdicts else race_verdict(run, "unconfirmed", "it did not finish")
    standings, failures = race_standings(run), run.failures()
    raced = _by_candidate(run.heats("race").values())
    fresh = _by_candidate(run.heats("confirm").values())
    confirmed = {i: e for i, e in verdict.finalists.items() if e.low is not None and i in fresh}
    if BASELINE in raced:
        standings[BASELINE] = Estimate(1.0, 1.0, 1.0)
    if confirmed and BASELINE in fresh:
        confirmed[BASELINE] = Estimate(1.0, 1.0, 1.0)
    readbacks = {readback.candidate: readback for readback in run.all(Readback)}
    remarks: dict[int | None, list[str]] = {}
    for note in run.all(Note):
        remarks.setdefault(note.candidate, []).append(note.text)

    rows: list[Row] = []
    for index, candidate in enumerate(run.header.candidates):
        configuration, first = candidate.configuration, candidate.same_as
        row = Row(index, configuration, candidate.launches, "ok", readback=readbacks.get(index))
        if first is not None:
            same = f"the same launch as {rows[first].label}"
            reason = "; ".join(filter(None, [same, rows[first].reason]))
            row = replace(
                rows[first], index=index, configuration=configuration, same_as=first, reason=reason
            )
        elif candidate.unsupported:
            row = replace(row, status="unsupported", reason=candidate.unsupported)
        elif index in failures:
            row = replace(row, status=failures[index].status, reason=failures[index].reason)
        elif index in standings:
            estimate = confirmed.get(index, standings[index])
            row = replace(
                row,
                reason="; ".join(remarks.get(index, [])),
                confirmed=index in confirmed,
                speedup=estimate.speedup,
                low=estimate.low,
                high=estimate.high,
                race_speedup=standings[index].speedup,
            )
            timings = (fresh if row.confirmed else raced)[index]
            row = _measured(row, timings, run.header.workload.flops)
        else:
            ended = verdict.outcome != "unconfirmed"
            reason = "not reached within the budget" if ended else "not reached yet"
            row = replace(row, status="not-run", reason=reason)
        rows.append(row)
    return Summary(run.header, tuple(_with_payoff(rows)), effects(rows), verdict)
