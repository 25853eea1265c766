"""Who leaves the race, who plays off and who is confirmed. Pure functions of the figures.

Nothing is eliminated for good. These questions are asked again whenever there is more data,
so a row comes back if the leader that beat it turns out to have been lucky, or to stall.
"""

import math
from collections.abc import Collection, Mapping, Sequence

from cputune.analysis.costs import ProcessCost
from cputune.analysis.standings import USUAL_BIAS, Standings
from cputune.records.header import BASELINE, Candidate
from cputune.records.verdict import MIN_PAIRS, SAME_WITHIN, Estimate, Outcome
from cputune.settings.launch import most_threads

IMPROVED_ABOVE = 1.02
KEEP_BELOW = SAME_WITHIN
WITHIN = math.log(1.03)
"""The winner is this close to the fastest row, or the verdict names its rivals."""
TIE = 0.015
"""Among rows this close to the leader, the simplest wins."""
# A difference is taken as shown when it is this many standard errors from zero.
SURE = 1.9
PROCESS_NOISE = SURE * math.sqrt(2) * USUAL_BIAS
# The most that erratic slices can add to the margin by which a row may trail and still race.
HOPELESS = 0.25
# A row needs this many slices before their variance is trusted.
TELLING_SLICES = 4
# More rounds in one process cannot help once its slices' noise is below its bias.
PRECISE = 0.02
MAX_PROCESSES = 20
"""The play-off gives up on two rows that have had this many each."""
EARLY_LOW = {2: 1.35, 3: 1.2}
"""With so few pairs, the interval must lie above this. The margin is for processes that differ
far more than usual; benchmarks.simulated measures how often it fails."""
# How far the interval from two or three pairs usually reaches below the estimate.
EARLY_REACH = 0.2


def outcome_of(estimate: Estimate) -> Outcome:
    if estimate.low is None or estimate.high is None:
        return "inconclusive"
    if estimate.low > EARLY_LOW.get(estimate.samples, IMPROVED_ABOVE):
        return "improved"
    return "keep" if estimate.high < KEEP_BELOW else "inconclusive"


def pairs_for(gain: float) -> int:
    """The fewest pairs in which this logarithm of a speedup is likely to be confirmed."""
    enough = (count for count, low in EARLY_LOW.items() if gain - EARLY_REACH > math.log(low))
    return next(enough, MIN_PAIRS)


def duel_outcome(estimate: Estimate) -> Outcome:
    if estimate.samples < MIN_PAIRS or estimate.low is None or estimate.high is None:
        return "inconclusive"
    if estimate.low > 1 / SAME_WITHIN and estimate.high < SAME_WITHIN:
        return "same"
    if estimate.low > IMPROVED_ABOVE:
        return "faster"
    return "slower" if estimate.high < 1 / IMPROVED_ABOVE else "inconclusive"


def duel_is_clear(estimate: Estimate, at_least: float | None) -> bool:
    if duel_outcome(estimate) == "inconclusive":
        return False
    return at_least is None or not (estimate.low or 0) < at_least <= (estimate.high or math.inf)


def complexity(candidate: Candidate) -> tuple[float, float]:
    """How many things it changes, and then how many CPUs it takes."""
    first, instances = candidate.launches[0], len(candidate.launches)
    settings = len(first.variables) + len(first.options) + (1 if first.cpus else 0)
    if not settings and instances == 1:
        return 0, 0
    changes = settings + len(candidate.varied) + instances
    return changes, (most_threads(candidate.configuration) or math.inf) * instances


def _slice_error(cost: ProcessCost) -> float:
    return math.sqrt(cost.scatter / max(cost.slices - 1, 1) / cost.slices)


def _trails(own: ProcessCost, other: ProcessCost) -> bool:
    behind = min(own.mean - other.mean, own.typical - other.typical)
    error = math.hypot(_slice_error(own), _slice_error(other))
    doubt = min(SURE * error, HOPELESS) if own.slices >= TELLING_SLICES else HOPELESS
    return behind > PROCESS_NOISE + doubt


def judge_round(costs: Mapping[int, ProcessCost], live: Collection[int]) -> tuple[list[int], bool]:
    """Who may stop racing, and whether more rounds would tell nothing about the rest."""
    challengers = [i for i in live if i != BASELINE and i in costs]
    if not challengers:
        return [], True
    leader = min((costs[index] for index in challengers), key=lambda cost: cost.mean)
    pacemakers = [leader, costs[BASELINE]] if BASELINE in costs else [leader]
    losers, settled = [], True
    for index in (index for index in challengers if costs[index] is not leader):
        own = costs[index]
        if any(_trails(own, other) for other in pacemakers):
            losers.append(index)
        elif max(_slice_error(own), _slice_error(leader)) > PRECISE:
            settled = False
    # The order among rows that all lose to the baseline changes no answer.
    all_lose = BASELINE in costs and leader.typical > costs[BASELINE].mean + PROCESS_NOISE
    return losers, settled or all_lose


def leader(standings: Standings, usable: Collection[int], candidates: Sequence[Candidate]) -> int:
    """The fastest or, among ties, the simplest."""
    top = max(standings[index].gain for index in usable)
    ties = [index for index in usable if top - standings[index].gain <= TIE]
    return min(ties, key=lambda index: (complexity(candidates[index]), -standings[index].gain))


def survivor(
    standings: Standings, first: int, reductions: Collection[int], candidates: Sequence[Candidate]
) -> int:
    """`first`, unless a row with only some of its changes has not been shown to be slower."""

    def as_good(index: int) -> bool:
        behind = standings[first].gain - standings[index].gain
        return behind <= max(TIE, min(SURE * standings.error(first, index), 2 * WITHIN))

    simpler = [index for index in reductions if as_good(index)]
    return min(
        simpler, key=lambda i: (complexity(candidates[i]), -standings[i].gain), default=first
    )


def displaces(standings: Standings, challenger: int, confirmed: int, is_refining: bool) -> bool:
    """A confirmation is given up only for a row that is ahead by more than a tie.

    Where only the last few percent of a clear gain are left to settle, it must be surely ahead.
    """
    ahead = standings[challenger].gain - standings[confirmed].gain
    if is_refining:
        return ahead > WITHIN + SURE * standings.error(challenger, confirmed)
    return ahead > (TIE + WITHIN) / 2


def rivals(
    standings: Standings, usable: Collection[int], chosen: int, baseline_fits: bool = True
) -> list[int]:
    """Rows that may yet beat `chosen` by enough to matter, the likeliest first."""
    chances = {}
    for index in set(usable) - {chosen}:
        own = standings[index]
        gain, margin = own.gain, WITHIN
        if own.processes == 1:  # its stalls may have been the machine's, and its bias is unknown
            gain, margin = own.gain + max(own.stalls, 0), 0
        over_chosen = (gain - standings[chosen].gain - margin) / standings.error(index, chosen)
        worthwhile = (gain - math.log(KEEP_BELOW)) / standings.error(index, BASELINE)
        chances[index] = min(over_chosen, worthwhile) if baseline_fits else over_chosen
    return sorted((i for i in chances if chances[i] > -SURE), key=lambda i: (-chances[i], i))


def can_separate(standings: Standings, one: int, other: int) -> bool:
    return min(standings[one].processes, standings[other].processes) < MAX_PROCESSES


def is_near_baseline(standings: Standings, index: int) -> bool:
    """Whether it is still in doubt that the row gains anything, or loses."""
    distance = abs(standings[index].gain - math.log(KEEP_BELOW))
    return distance < 2 * SURE * standings.error(index, BASELINE)


def tolerable_noise(standings: Standings, indices: Collection[int]) -> float:
    """How much noise a fresh process's slices may leave, without putting the answer in doubt.

    Noise never has to be below a process's bias, and rows that compete for the gain need it that
    low. Otherwise, the further the best row is from a gain worth having, the more is tolerable.
    """
    gains = [standings[i].gain for i in indices if i != BASELINE and i in standings]
    distance = max(gains, default=0.0) - math.log(KEEP_BELOW)
    is_among_gains = distance > 0 and not (len(gains) == 1 and BASELINE in indices)
    return max(standings.bias, USUAL_BIAS, 0.0 if is_among_gains else abs(distance) / (2 * SURE))
