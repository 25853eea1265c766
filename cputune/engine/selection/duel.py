"""Two versions of a workload: is the new one faster, slower, the same or wrong?"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from cputune.analysis.summarise import unconfirmed_verdict
from cputune.engine.selection import policy
from cputune.engine.selection.confirm import MAX_PAIRS, Confirmation
from cputune.engine.selection.experiment import Experiment
from cputune.engine.workers.contract import OutOfTime
from cputune.records.entries import Failure
from cputune.records.remarks import Remark
from cputune.records.run import Run
from cputune.records.verdict import MIN_PAIRS, Outcome, Verdict

NEW = 1


def _outcome_of(failure: Failure, run: Run) -> Outcome:
    """Running out of time is not a wrong answer."""
    if failure.status == "timeout" and "timeout" not in run.header.arguments:
        return "slower"  # set-up has no limit, so a timed call took many times the old one's time
    return "inconclusive" if failure.status in ("timeout", "not-run") else "wrong"


def duel(experiment: Experiment) -> Verdict:
    """After the race, which has vetted the new version."""
    run, at_least = experiment.run, experiment.run.header.at_least
    confirmation = None
    if NEW in experiment.usable():
        is_clear = partial(policy.duel_is_clear, at_least=at_least)
        confirmation = Confirmation(experiment, NEW, 1.0, is_clear)
        with suppress(OutOfTime):
            confirmation.run(overtaken=lambda: False)
    verdict = unconfirmed_verdict(run, "inconclusive")
    if failure := run.failures().get(NEW):
        cause = Remark("new-fails", {"reason": failure.reason})
        return replace(verdict.remarking(cause), outcome=_outcome_of(failure, run))
    if limit := experiment.broken.get(NEW):
        cause = Remark("new-over-limit", {"reason": limit})
        return replace(verdict.remarking(cause), outcome="wrong")
    estimate = confirmation.estimate if confirmation else None
    if estimate:
        outcome = policy.duel_outcome(estimate)
        verdict = replace(verdict, outcome=outcome, estimate=estimate, finalists={NEW: estimate})
    if verdict.passed or verdict.failed:
        return verdict
    if verdict.pairs == MAX_PAIRS:
        return verdict.remarking(Remark("too-noisy", {"pairs": MAX_PAIRS}))
    pairs = min(max(verdict.pairs, 2 * MIN_PAIRS), MAX_PAIRS - verdict.pairs)
    needed_s = experiment.time_shares().budget_for(experiment.budget.seconds, 0, 0, pairs)
    cause = Remark("out-of-time", {"pairs": verdict.pairs})
    return replace(verdict.remarking(cause), budget_needed=needed_s)
