"""The play-off: close rivals meet in fresh processes until one survives."""

import math

from cputune.engine.selection import policy, proposals
from cputune.engine.selection.experiment import Experiment
from cputune.records.header import BASELINE

MAX_ENTRANTS = 8


def _reductions(experiment: Experiment, index: int) -> list[int]:
    """Add simpler versions of a leader that gains, as many as there is time to try."""
    run = experiment.run
    if experiment.standings[index].gain < math.log(policy.IMPROVED_ABOVE):
        return []
    loaded = run.readbacks()[index].runtimes
    simpler = proposals.reductions(run.candidates[index], loaded, run.header.machine)
    affordable = experiment.time_shares().playoff_processes(experiment.budget.left) - 1
    rows = experiment.include(simpler, "reduced", max(affordable, 0))
    return [row for row in rows if row not in (BASELINE, index)]


def choose(experiment: Experiment, confirmed: int | None) -> tuple[int, list[int]]:
    """The row to confirm as things stand, and its reductions that have yet to run."""
    standings, candidates = experiment.standings, experiment.run.candidates
    usable = experiment.usable()
    first = policy.leader(standings, usable, candidates)
    is_refining = experiment.is_refining
    if confirmed in usable and not policy.displaces(standings, first, confirmed, is_refining):
        return confirmed, []
    simpler, untried = _reductions(experiment, first), experiment.untried()
    measured = [index for index in simpler if index in usable] + experiment.simpler_rows(first)
    chosen = policy.survivor(standings, first, measured, candidates)
    return chosen, [index for index in simpler if index in untried]


def _fitting(experiment: Experiment, chosen: int, untried: list[int]) -> list[int]:
    """The next heat: `chosen` and the opponents that fit in time and memory, if there are any."""
    standings, candidates = experiment.standings, experiment.run.candidates
    rivals = experiment.rivals(chosen)
    others = [*untried, *(i for i in rivals if policy.can_separate(standings, i, chosen))]
    if others and policy.is_near_baseline(standings, chosen):
        others.insert(1, BASELINE)
    most = min(experiment.time_shares().playoff_processes(experiment.budget.left), MAX_ENTRANTS)
    indices, room = list[int](), experiment.room()
    for index in [chosen, *others][: max(most, 0)]:
        room -= len(candidates[index].launches)
        if room < 0 and len(indices) > 1:
            break
        indices.append(index)
    return indices if len(indices) > 1 else []


def play_off(experiment: Experiment, confirmed: int | None = None) -> int | None:
    """The survivor; None if no challenger can be used. The `confirmed` row wins a tie."""
    heats = 0
    while experiment.usable():
        chosen, untried = choose(experiment, confirmed)
        if experiment.is_hopeless() or not (indices := _fitting(experiment, chosen, untried)):
            return chosen
        heats += 1
        close = sum(index != BASELINE for index in indices)
        message = f"Playing off {close} close configurations in fresh processes, heat {heats}"
        experiment.report("playoff", message, 0.45 + 0.25 * heats / (heats + 2))
        experiment.measure_playoff(indices)
    return None
