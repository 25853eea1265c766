"""A sweep from its first baseline worker to its verdict: race, play off, confirm."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from cputune.analysis.summarise import unconfirmed_verdict
from cputune.engine.applied import check_consumed
from cputune.engine.conclusion import conclude, without_confirmation
from cputune.engine.confirm import Confirmation
from cputune.engine.contest import Contest
from cputune.engine.contract import Budget, OutOfTime, Stopped, Worker
from cputune.engine.duel import duel
from cputune.engine.playoff import choose, play_off
from cputune.engine.race import Race
from cputune.engine.variables_alone import with_variables_alone
from cputune.errors import BaselineError
from cputune.records.entries import HeatEnded, Note
from cputune.records.run import Run
from cputune.records.verdict import MIN_PAIRS, Verdict

STOPPED = "it was stopped before confirmation ended"
BESIDE_OTHERS = "measured while other programs kept"
# The first row to be confirmed gets this share of the chance of error, and any later one half
# of what is left.
FIRST_SHARE = 0.8


def _confirm(contest: Contest, confirmations: dict[int, Confirmation]) -> None:
    """What confirmation measures also counts in the standings, and may reopen the play-off."""
    current: Confirmation | None = None
    while (chosen := play_off(contest, current.index if current else None)) is not None:
        if current and current.index in contest.usable():
            out_of_time = contest.budget.left < MIN_PAIRS * contest.plan().pair_s
            if current.is_finished if chosen == current.index else out_of_time:
                return
        if chosen not in confirmations:
            later = len(confirmations)
            share = (1 - FIRST_SHARE) / 2**later if later else FIRST_SHARE
            confirmations[chosen] = Confirmation(contest, chosen, share)
        current = confirmations[chosen] = confirmations.pop(chosen)  # the latest goes last
        before = current.pairs
        current.run(overtaken=lambda: choose(contest, chosen)[0] != chosen)
        if current.pairs == before and not current.is_finished and chosen in contest.usable():
            return


def _decide(contest: Contest) -> Verdict:
    confirmations: dict[int, Confirmation] = {}
    with suppress(OutOfTime):
        _confirm(contest, confirmations)
    usable = contest.usable()
    measured = [each for each in confirmations.values() if each.pairs and each.index in usable]
    # A gain that was confirmed stands if the row that overtook it could not be.
    gains = [c for c in measured if c.outcome == "improved"]
    return conclude(contest, (gains or measured)[-1]) if measured else without_confirmation(contest)


def note_load(run: Run, budget: Budget, outside_load: Callable[[], float]) -> None:
    """Beside other work, few threads win by far more than they would on an idle machine.

    Call it while nothing of the sweep's own is running.
    """
    is_noted = any(note.text.startswith(BESIDE_OTHERS) for note in run.all(Note))
    if not is_noted and budget.left > 0 and (busy := outside_load()):
        run.note(None, f"{BESIDE_OTHERS} {busy:.1f} of {len(run.header.machine.cpus)} CPUs busy")


def schedule(contest: Contest, baseline: Worker) -> Verdict:
    """Add the verdict to the run, and return it."""
    run = contest.run
    try:
        try:
            Race(contest, baseline).run()
        except OutOfTime:
            contest.refit()
        check_consumed(run)
        note_load(run, contest.budget, contest.bench.crew.outside_load)
        verdict = _decide(contest) if run.header.question == "sweep" else duel(contest)
    except (Stopped, KeyboardInterrupt):
        verdict = unconfirmed_verdict(run, "unconfirmed", STOPPED)
    except BaselineError as failure:
        if not run.latest(HeatEnded):
            raise
        verdict = unconfirmed_verdict(run, "inconclusive", f"it was cut short, as {failure.cause}")
    if (
        verdict.outcome == "improved"
        and not verdict.baseline_breaks
        and verdict.candidate is not None
    ):
        with suppress(OutOfTime, Stopped, KeyboardInterrupt, BaselineError):
            verdict = with_variables_alone(contest, verdict, verdict.candidate)
    if verdict.env_file_failed:
        failed = f"the env file fails by itself ({verdict.env_file_failed}), so use the snippet"
        verdict = replace(verdict, advice="; ".join(filter(None, [verdict.advice, failed])))
    run.add(verdict)
    return verdict
