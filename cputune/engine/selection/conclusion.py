"""The verdict, with what the sweep left undone and what would help."""

from collections import Counter
from dataclasses import replace

from cputune.analysis.limits import TAIL_CALLS
from cputune.analysis.overheads import overheads
from cputune.analysis.summarise import clearly_gains, shown_standings, unconfirmed_verdict
from cputune.engine.selection import policy
from cputune.engine.selection.confirm import MAX_PAIRS, Confirmation
from cputune.engine.selection.experiment import Experiment
from cputune.records.header import BASELINE
from cputune.records.remarks import Remark, lower_precision
from cputune.records.run import Run
from cputune.records.statuses import state
from cputune.records.verdict import MIN_PAIRS, Outcome, Verdict
from cputune.settings.axes import label

NAMED_RIVALS = 2
# What it usually takes to separate one rival.
PROCESSES_PER_RIVAL = 6
# No budget is advised beyond this: the grid is then meant to be searched.
MAX_ADVISED_S = 3600


def _unapplied(run: Run) -> list[Remark]:
    """Names the first row that is out because a setting did not take effect."""
    if not (refused := [failure for failure in run.failures().values() if failure.not_applied]):
        return []
    settings = label(run.candidates[refused[0].candidate].configuration)
    data = {"settings": settings, "cause": refused[0].not_applied, "others": len(refused) - 1}
    return [Remark("not-applied", data)]


def _caveats(run: Run, best: int) -> list[Remark]:
    """What the best row gives up, what its limit rests on, and what was remarked on it."""
    found = []
    if run.candidates[best].lossy and (floor := run.header.quality):
        found.append(lower_precision(floor, run.readbacks()[best].quality, bool(run.header.params)))
    calls = sum(piece.timing.calls for piece in run.scored().get(best, ()))
    if "p99" in run.header.limits and calls < TAIL_CALLS:
        found.append(Remark("few-calls", {"calls": calls}))
    return found + [replace(own, row=best) for own in run.remarks(best) if own.kind != "printed"]


def _needed_s(experiment: Experiment, verdict: Verdict, pairs: int) -> float | None:
    """A budget that also covers the untried rows, the open rivals and `pairs` more pairs."""
    # Confirming a clear leader comes before any further row.
    best, untried = verdict.candidate, 0 if verdict.leader else len(experiment.untried())
    rivals = sum(policy.can_separate(experiment.standings, i, best) for i in verdict.rivals if best)
    if not (untried or rivals or pairs):
        return None
    processes = PROCESSES_PER_RIVAL * (rivals + 1) if rivals else 0
    needed_s = experiment.time_shares().budget_for(
        experiment.budget.seconds, untried, processes, pairs
    )
    return None if untried and needed_s > MAX_ADVISED_S else needed_s


def _with_advice(experiment: Experiment, verdict: Verdict, pairs: int | None) -> Verdict:
    """`pairs` is how many more confirmation needs; None if no number of them would do."""
    notes = []
    if verdict.rivals:
        named = [label(experiment.run.candidates[i].configuration) for i in verdict.rivals]
        data = {"settings": named[:NAMED_RIVALS], "others": len(named[NAMED_RIVALS:])}
        notes.append(Remark("rivals", data))
    if verdict.tried < verdict.total:
        notes.append(Remark("untried", {"tried": verdict.tried, "total": verdict.total}))
    needed_s = None if pairs is None else _needed_s(experiment, verdict, pairs)
    needed_s = experiment.advised_budget(verdict, needed_s)
    if not needed_s and pairs is None:
        notes.append(Remark("too-noisy", {"pairs": MAX_PAIRS}))
    return replace(verdict.remarking(*notes), budget_needed=needed_s)


def _without_challenger(experiment: Experiment) -> tuple[Outcome, list[Remark]]:
    """The outcome and its causes, when every row has been tried and none can win."""
    run, over = experiment.run, len(experiment.broken.keys() - {BASELINE})
    if over or BASELINE in experiment.broken:
        outcome: Outcome = "none-fits" if BASELINE in experiment.broken else "keep"
        return outcome, [Remark("all-over-limit", {"rows": over})]
    failures = list(run.failures().values())
    unsupported = [candidate.unsupported for candidate in run.candidates if candidate.unsupported]
    states = Counter(state(f.status, run.candidates[f.candidate], run.header) for f in failures)
    states.update("unsupported" for _ in unsupported)
    if not states:
        return "keep", [Remark("nothing-differs")]
    if not unsupported and all(f.status in ("wrong-output", "too-slow") for f in failures):
        return "keep", [Remark("none-usable", {"states": dict(states)})]
    reasons = [failure.reason for failure in failures if not failure.not_applied] + unsupported
    first = [Remark("first-failure", {"reason": reason.rstrip(".")}) for reason in reasons[:1]]
    return "inconclusive", [Remark("none-measured", {"states": dict(states)}), *first]


def _confirmed(experiment: Experiment, confirmation: Confirmation) -> Verdict:
    run, index, estimate = experiment.run, confirmation.index, confirmation.estimate
    assert estimate
    outcome, usable, causes = confirmation.outcome, experiment.usable(), []
    shown = shown_standings(run, {index: estimate})
    rivals = experiment.rivals(index)
    ahead = [i for i in usable if shown[i].gain > shown[index].gain + policy.WITHIN]
    promising = [i for i in usable if shown.estimate(i).speedup > policy.KEEP_BELOW]
    rivals += [i for i in ahead if i in promising and i not in rivals]
    if outcome == "keep" and set(rivals) & set(promising):
        outcome = "inconclusive"
    if confirmation.pairs < MIN_PAIRS and confirmation.outcome == "inconclusive":
        causes.append(Remark("out-of-time", {"pairs": confirmation.pairs}))
    leads = clearly_gains(run, experiment.standings, index) and estimate.speedup > policy.KEEP_BELOW
    return replace(
        unconfirmed_verdict(run, outcome, *causes),
        leader=index if leads and outcome == "inconclusive" else None,
        candidate=index,
        configuration=run.candidates[index].configuration,
        estimate=estimate,
        finalists={index: estimate},
        rivals=tuple(rivals),
    )


def with_way_on(verdict: Verdict, experiment: Experiment) -> Verdict:
    """With the seconds to ask for when going on, if that could change the answer."""
    if not verdict.is_open:
        return verdict
    seconds = experiment.budget.seconds
    return replace(verdict, resume_budget=max((verdict.budget_needed or 0) - seconds, seconds))


def _all_lose(experiment: Experiment) -> bool:
    """Whether every row was measured and is clearly slower, which needs no confirmation."""
    highs = [experiment.standings.estimate(index).high or 1 for index in experiment.usable()]
    is_plain = not (experiment.untried() or experiment.broken or experiment.run.is_service)
    return is_plain and max(highs, default=1) < 1


def conclude(experiment: Experiment, confirmation: Confirmation | None) -> Verdict:
    """`confirmation` is None if the time, or the challengers, ran out before a first pair."""
    run = experiment.run
    pairs: int | None = 0
    is_pointless = _all_lose(experiment) or (not confirmation and experiment.is_hopeless())
    if is_pointless and not (confirmation and confirmation.outcome != "inconclusive"):
        verdict = unconfirmed_verdict(run, "keep")
    elif confirmation:
        verdict, pairs = _confirmed(experiment, confirmation), confirmation.pairs_missing()
    elif experiment.usable() or experiment.untried():
        verdict = unconfirmed_verdict(run, "inconclusive", Remark("out-of-time"))
        pairs = 2 * MIN_PAIRS
    else:
        outcome, causes = _without_challenger(experiment)
        verdict = unconfirmed_verdict(run, outcome, *causes)
    verdict = _with_advice(experiment, experiment.qualified(verdict), pairs)
    caveats = _caveats(run, verdict.candidate) if verdict.candidate else []
    if verdict.improved and verdict.candidate and (remark := overheads(run, verdict.candidate)):
        caveats.append(remark)
    return with_way_on(verdict.remarking(*caveats, *_unapplied(run)), experiment)
