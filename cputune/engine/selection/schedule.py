"""The one schedule for calls, commands and services: race, play off, confirm, conclude."""

from collections.abc import Callable
from contextlib import suppress

from cputune.analysis.summarise import unconfirmed_verdict
from cputune.engine.checks.applied import check_consumed
from cputune.engine.selection.conclusion import conclude, with_way_on
from cputune.engine.selection.confirm import Confirmation
from cputune.engine.selection.duel import duel
from cputune.engine.selection.experiment import Experiment
from cputune.engine.selection.playoff import choose, play_off
from cputune.engine.workers.contract import OutOfTime, Stopped
from cputune.errors import BaselineError
from cputune.records.entries import HeatEnded
from cputune.records.remarks import Remark
from cputune.records.verdict import MIN_PAIRS, Verdict

STOPPED = Remark("stopped")
# The first row to be confirmed gets this share of the chance of error, and any later one half
# of what is left.
FIRST_SHARE = 0.8


def _confirm(experiment: Experiment, confirmations: dict[int, Confirmation]) -> None:
    """What confirmation measures also counts in the standings, and may reopen the play-off."""
    current: Confirmation | None = None
    while (chosen := play_off(experiment, current.index if current else None)) is not None:
        if not current and experiment.is_hopeless():
            return
        if current and current.index in experiment.usable():
            shares = experiment.time_shares()
            out_of_time = experiment.budget.left < (shares.pairs or MIN_PAIRS) * shares.pair_s
            if current.is_finished if chosen == current.index else out_of_time:
                return
        if chosen not in confirmations:
            later = len(confirmations)
            share = (1 - FIRST_SHARE) / 2**later if later else FIRST_SHARE
            confirmations[chosen] = Confirmation(experiment, chosen, share)
        current = confirmations[chosen] = confirmations.pop(chosen)  # the latest goes last
        before = current.pairs
        current.run(overtaken=lambda: choose(experiment, chosen)[0] != chosen)
        if current.pairs == before and not current.is_finished and chosen in experiment.usable():
            return


def _decide(experiment: Experiment) -> Verdict:
    confirmations: dict[int, Confirmation] = {}
    with suppress(OutOfTime):
        _confirm(experiment, confirmations)
        if not experiment.usable():
            experiment.measure_baseline()
    usable = experiment.usable()
    measured = [each for each in confirmations.values() if each.pairs and each.index in usable]
    # A gain that was confirmed stands if the row that overtook it could not be.
    gains = [c for c in measured if c.outcome == "improved"]
    return conclude(experiment, (gains or measured)[-1] if measured else None)


def _note_load(experiment: Experiment) -> None:
    """Beside other work, few threads win by far more than they would on an idle machine.

    Call it while nothing of the sweep's own is running.
    """
    run = experiment.run
    is_noted = any(remark.kind == "busy-machine" for remark in run.remarks(None))
    if not is_noted and experiment.budget.left > 0 and (busy := experiment.outside_load()):
        run.note(None, Remark("busy-machine", {"busy": busy, "cpus": len(run.header.machine.cpus)}))


def schedule(experiment: Experiment, race: Callable[[], None]) -> Verdict:
    """`race` gives each row its first measurement, as far as the time allows."""
    run = experiment.run
    try:
        try:
            race()
        except OutOfTime:
            experiment.refit()
        check_consumed(run)
        _note_load(experiment)
        return _decide(experiment) if run.header.question == "sweep" else duel(experiment)
    except (Stopped, KeyboardInterrupt):
        return with_way_on(unconfirmed_verdict(run, "unconfirmed", STOPPED), experiment)
    except BaselineError as failure:
        if not run.is_service and not run.latest(HeatEnded):  # there is nothing to show yet
            raise
        cause = Remark("cut-short", {"cause": failure.cause})
        return unconfirmed_verdict(run, "inconclusive", cause)
