"""The verdict, with what the sweep left undone and what would help."""

from collections import Counter
from dataclasses import replace

from cputune.analysis.limits import TAIL_CALLS
from cputune.analysis.summarise import shown_standings, unconfirmed_verdict
from cputune.engine import policy
from cputune.engine.applied import NOT_APPLIED
from cputune.engine.bench import PRINTED
from cputune.engine.confirm import MAX_PAIRS, Confirmation
from cputune.engine.contest import Contest
from cputune.records.entries import Note
from cputune.records.header import BASELINE
from cputune.records.run import Run
from cputune.records.verdict import MIN_PAIRS, Verdict
from cputune.settings.axes import label
from cputune.units import counted

NAMED_RIVALS = 2
# What it usually takes to separate one rival.
PROCESSES_PER_RIVAL = 6
# No budget is advised beyond this: the grid is then meant to be searched.
MAX_ADVISED_S = 3600


def _unapplied(run: Run, best: int | None) -> list[str]:
    """What was asked for and not seen: in the best row, and in rows that it put out."""
    own = [n.text for n in run.all(Note) if n.candidate == best and not n.text.startswith(PRINTED)]
    clauses = [f"in that row, {text}" for text in own if best is not None]
    refused = [f for f in run.failures().values() if f.reason.startswith(NOT_APPLIED)]
    for failure in refused[:1]:
        cause = failure.reason.removeprefix(f"{NOT_APPLIED}: ")
        row = label(run.candidates[failure.candidate].configuration)
        more = f", nor were {counted(len(refused) - 1, 'other row')}" if refused[1:] else ""
        clauses.append(f"{row} was {NOT_APPLIED} ({cause}){more}")
    return clauses


def _caveats(run: Run, best: int | None) -> list[str]:
    """What the best row gives up, and what its limit rests on."""
    if best is None:
        return []
    clauses = []
    if run.candidates[best].lossy and (floor := run.header.quality):
        figure = run.readbacks()[best].quality
        clauses.append(f"at a lower precision: {floor.describe(figure, met=True)}")
    calls = sum(piece.timing.calls for piece in run.scored()[best])
    if "p99" in run.header.limits and calls < TAIL_CALLS:
        clauses.append(f"its p99 rests on only {counted(calls, 'call')}")
    return clauses


def _finished(contest: Contest, verdict: Verdict, clauses: list[str], pairs: int | None) -> Verdict:
    """`pairs` is how many more confirmation needs; None if no number of them would do."""
    run, standings, untried = contest.run, contest.standings, len(contest.untried())
    if verdict.rivals:
        named = [f"({label(run.candidates[i].configuration)})" for i in verdict.rivals]
        if (more := len(named) - NAMED_RIVALS) > 0:
            named[NAMED_RIVALS:] = [f"{more} more"]
        clauses.append(f"it was not separated from {' or '.join(named)}, which may be faster")
    if verdict.tried < verdict.total:
        were = "was" if verdict.tried == 1 else "were"
        clauses.append(f"only {verdict.tried:,} of {verdict.total:,} configurations {were} tried")
    best = verdict.candidate
    playable = [i for i in verdict.rivals if best and policy.can_separate(standings, i, best)]
    needed_s = None
    if pairs is None:
        clauses.append(
            f"{MAX_PAIRS} pairs of processes would not settle it, so try a quieter machine"
        )
    elif untried or playable or pairs:
        processes = PROCESSES_PER_RIVAL * (len(playable) + 1) if playable else 0
        needed_s = contest.plan().budget_for(contest.budget.seconds, untried, processes, pairs)
        if untried and needed_s > MAX_ADVISED_S:
            needed_s = None
        else:
            clauses.append(f"budget={needed_s:.0f} would probably finish")
    notes = (*verdict.notes, *_caveats(run, best), *_unapplied(run, best))
    return replace(verdict, advice="; ".join(clauses), notes=notes, budget_needed=needed_s)


def without_confirmation(contest: Contest) -> Verdict:
    """For a sweep that ran out of time, or of challengers, before its first pair."""
    run = contest.run
    verdict = unconfirmed_verdict(run, "inconclusive", "")
    if contest.usable() or contest.untried():
        return _finished(contest, verdict, ["the budget ran out"], 2 * MIN_PAIRS)
    if over := sum(index != BASELINE for index in contest.broken):
        if verdict.baseline_breaks:
            advice = f"every alternative that ran ({over:,}) breaks a limit too"
            return replace(verdict, outcome="none-fits", advice=advice)
        advice = f"every alternative that ran ({over:,}) breaks a limit"
        return replace(verdict, outcome="keep", advice=advice)
    if verdict.baseline_breaks:
        return replace(verdict, outcome="none-fits", advice="no alternative ran")
    failures = list(run.failures().values())
    statuses = Counter(failure.status for failure in failures)
    statuses.update("unsupported" for candidate in run.candidates if candidate.unsupported)
    counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
    if not statuses:
        return replace(verdict, outcome="keep", advice="no configuration differs from them")
    if statuses.keys() == {"wrong-output"}:
        return replace(verdict, outcome="keep", advice=f"no alternative can be used ({counts})")
    clauses = [f"no alternative could be measured ({counts})"]
    causes = [f.reason for f in failures if not f.reason.startswith(NOT_APPLIED)]
    causes += [candidate.unsupported for candidate in run.candidates if candidate.unsupported]
    clauses += [f"the first cause: {cause.rstrip('.')}" for cause in causes[:1]]
    return _finished(contest, verdict, clauses, 0)


def conclude(contest: Contest, confirmation: Confirmation) -> Verdict:
    run, index, estimate = contest.run, confirmation.index, confirmation.estimate
    assert estimate
    outcome, usable = confirmation.outcome, contest.usable()
    shown = shown_standings(run, {index: estimate})
    rivals = contest.rivals(index)
    ahead = [i for i in usable if shown[i].gain > shown[index].gain + policy.WITHIN]
    promising = [i for i in usable if shown.estimate(i).speedup > policy.KEEP_BELOW]
    rivals += [i for i in ahead if i in promising and i not in rivals]
    clauses: list[str] = []
    pairs: int | None = 0
    if outcome == "inconclusive":
        needed = confirmation.pairs_needed()
        pairs = None if needed is None else needed - confirmation.pairs
    elif outcome == "keep" and set(rivals) & set(promising):
        outcome = "inconclusive"
    verdict = replace(
        unconfirmed_verdict(run, outcome, ""),
        candidate=index,
        configuration=run.candidates[index].configuration,
        estimate=estimate,
        finalists={index: estimate},
        rivals=tuple(rivals),
    )
    if confirmation.pairs < MIN_PAIRS:
        clauses.append(
            f"the budget ran out after {confirmation.pairs} of at least {MIN_PAIRS} pairs"
        )
    return _finished(contest, verdict, clauses, pairs)
