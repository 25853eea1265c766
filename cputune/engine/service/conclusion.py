"""The verdict on a service, with its rate and its limit."""

import math
from dataclasses import dataclass, field, replace

from cputune.analysis import capacity, stats
from cputune.analysis.layouts import by_candidate, levels, limit_of, reported_rate
from cputune.analysis.service import standings
from cputune.analysis.summarise import unconfirmed_verdict
from cputune.engine import policy
from cputune.engine.conclusion import NAMED_RIVALS
from cputune.engine.service import choice
from cputune.engine.service.bench import ServiceBench
from cputune.records.entries import Note
from cputune.records.header import BASELINE
from cputune.records.load import Probe, Trial
from cputune.records.run import Run
from cputune.records.verdict import MIN_PAIRS, ZERO_RATE, Estimate, Outcome, Verdict
from cputune.settings.axes import label
from cputune.units import counted, duration, rate

# A row gets about this share of the budget as load, and needs some requests to spare.
LOAD_SHARE, SPARE_REQUESTS = 0.2, 2


@dataclass(slots=True)
class Pairs:
    """Confirmation so far."""

    chosen: int | None
    count: int = 0
    gains: list[float] = field(default_factory=list)
    """Logarithms of the ratio of the rates, for each pair in which both had a trial."""


def _rates(run: Run, verdict: Verdict) -> str:
    def clause(who: str, holds: str, index: int, limit: str) -> str:
        if found := reported_rate(run, index):
            return f"{who} {holds} {limit} up to {rate(found)}"
        why = capacity.why_no_rate(by_candidate(run, Trial).get(index, []))
        return f"no rate was shown at which {who} {holds} {limit} ({why})"

    limit, clauses = f"a p99 of {duration(limit_of(run))}", []
    if verdict.candidate is not None:
        clauses.append(clause("it", "holds", verdict.candidate, limit))
    if not verdict.baseline_breaks:
        clauses.append(
            clause("your current settings", "hold", BASELINE, "that" if clauses else limit)
        )
    return ", and ".join(clauses)


def _put_out(run: Run) -> list[str]:
    """The first of the rows that could not be measured, and how many more there are."""
    causes = {i: f"{failure.status}: {failure.reason}" for i, failure in run.failures().items()}
    causes |= {i: c.unsupported for i, c in enumerate(run.candidates) if c.unsupported}
    clauses = []
    for index in list(causes)[:1]:
        more = f", like {counted(len(causes) - 1, 'other row')}" if len(causes) > 1 else ""
        row = label(run.candidates[index].configuration)
        clauses.append(f"{row} is out{more} ({causes[index].rstrip('.')})")
    return clauses


def _with_pairs(run: Run, verdict: Verdict, pairs: Pairs) -> Verdict:
    has_no_ratio = verdict.baseline_breaks == ZERO_RATE
    if (chosen := pairs.chosen) is None or not (pairs.gains or has_no_ratio):
        return verdict
    if has_no_ratio:
        estimate = Estimate(math.exp(standings(run)[chosen].gain), samples=pairs.count)
    else:
        estimate = stats.t_estimate(pairs.gains)
    outcome: Outcome = policy.outcome_of(estimate)
    if verdict.baseline_breaks and estimate.samples >= MIN_PAIRS:
        outcome = "improved"
    rivals = tuple(choice.rivals(run, chosen))
    recommended = chosen if outcome == "improved" else BASELINE
    if (outcome == "keep" and rivals) or reported_rate(run, recommended) is None:
        outcome = "inconclusive"
    return replace(
        verdict,
        outcome=outcome,
        candidate=chosen,
        configuration=run.candidates[chosen].configuration,
        estimate=estimate,
        finalists={chosen: estimate},
        rivals=rivals,
    )


def _without_challenger(bench: ServiceBench, verdict: Verdict) -> Verdict:
    run = bench.run
    if verdict.baseline_breaks:
        best = min(run.all(Probe), key=lambda probe: probe.alone_s).candidate
        advice = "no alternative fits either"
        if best not in levels(run):
            row = label(run.candidates[best].configuration)
            advice += f"; with {row}, the quickest, {bench.why_no_rate(best)}"
        return replace(verdict, outcome="none-fits", advice=advice)
    unmeasured = any(f.status != "wrong-output" for f in run.failures().values())
    if unmeasured or reported_rate(run, BASELINE) is None:
        return verdict
    return replace(verdict, outcome="keep", advice="no alternative can be used")


def _budget_needed(bench: ServiceBench, verdict: Verdict) -> float | None:
    """None unless a larger budget can help."""
    run, budget_s = bench.run, bench.budget.seconds
    best, found = verdict.candidate or BASELINE, levels(run)
    untried, trials = choice.untried(run), by_candidate(run, Trial)
    stalling = {row for row, own in trials.items() if capacity.stalls(own)}
    rows = {best} if verdict.baseline_breaks else {best, BASELINE}
    unshown = [row for row in rows - stalling if reported_rate(run, row) is None]
    undecided = verdict.outcome == "inconclusive" and verdict.candidate is not None
    undecided &= best not in stalling
    if verdict.outcome == "none-fits" or not (unshown or untried or undecided):
        return None
    starts = [*untried, *[BASELINE, best] * MIN_PAIRS]
    needed_s = [2 * budget_s, 3 * sum(bench.servers.start_s(bench.workers(i)) for i in starts)]
    requests = SPARE_REQUESTS * capacity.FEWEST_REQUESTS
    for row in found.keys() & {best, *unshown}:
        needed_s.append(requests / math.exp(found[row].log_rate) / LOAD_SHARE)
    return float(math.ceil(max(needed_s) / 10) * 10)


def conclude(bench: ServiceBench, pairs: Pairs) -> Verdict:
    run = bench.run
    verdict = _with_pairs(run, unconfirmed_verdict(run, "inconclusive", ""), pairs)
    if verdict.candidate is None and not choice.untried(run):
        verdict = _without_challenger(bench, verdict)
    clauses = [verdict.advice, _rates(run, verdict)]
    if verdict.candidate is not None and verdict.pairs < MIN_PAIRS:
        clauses.append(f"the budget allowed {verdict.pairs} of at least {MIN_PAIRS} pairs")
    if verdict.rivals:
        named = [f"({label(run.candidates[i].configuration)})" for i in verdict.rivals]
        more = f" or {len(named) - NAMED_RIVALS} more" if named[NAMED_RIVALS:] else ""
        clauses.append(f"{' or '.join(named[:NAMED_RIVALS])}{more} may be faster still")
    if verdict.tried < verdict.total:
        clauses.append(f"only {verdict.tried:,} of {verdict.total:,} configurations were tried")
    if needed_s := _budget_needed(bench, verdict):
        clauses.append(f"budget={needed_s:.0f} would tell more")
    own = [n.text for n in run.all(Note) if n.candidate == verdict.candidate is not None]
    row = label(run.candidates[verdict.candidate or BASELINE].configuration)
    notes = (*verdict.notes, *(f"with {row}, {text}" for text in own), *_put_out(run))
    advice = "; ".join(filter(None, clauses))
    return replace(verdict, advice=advice, notes=notes, budget_needed=needed_s)
