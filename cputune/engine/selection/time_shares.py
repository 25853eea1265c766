"""How the budget is shared between the race, the play-off and confirmation."""

import math
from dataclasses import dataclass

from cputune.records.verdict import MIN_PAIRS

# Time is kept for this many pairs in confirmation, and for fewer if the leader is far from the
# baseline. Two may do then, but a noisy one must not cost the answer.
RESERVED_PAIRS, RESERVED_PAIRS_IF_CLEAR = 10, MIN_PAIRS + 1
# The play-off's reserve, as a number of processes or as a share of the time, whichever is more.
PLAYOFF_PROCESSES, PLAYOFF_SHARE = 8, 0.25
# The race keeps this much of the time, unless even the fewest pairs need more.
RACE_SHARE, LEAST_RACE_SHARE = 0.45, 0.15
ADVICE_MARGIN = 1.25


@dataclass(frozen=True, slots=True)
class TimeShares:
    """In seconds."""

    available_s: float
    """What was left of the budget once the baseline had started."""
    entrant_s: float
    """Starting and racing one more configuration."""
    pair_s: float
    """Starting and timing one pair of fresh processes."""
    pairs: int | None = None
    """How many pairs the leader will need, if it is far from the baseline."""
    reserved_s: float | None = None
    """The time for confirmation, where that does not follow from the cost of a pair."""
    process_s: float | None = None
    """One process in the play-off, if that is not half of a pair."""
    playoff_s: float = math.inf
    """The most that the play-off may still take."""

    @property
    def confirmation_s(self) -> float:
        if self.reserved_s is not None:
            return self.reserved_s
        wanted_s = self.pair_s * (RESERVED_PAIRS_IF_CLEAR if self.pairs else RESERVED_PAIRS)
        fewest_s = ((self.pairs or MIN_PAIRS) + 0.5) * self.pair_s
        return max(min(wanted_s, 0.4 * self.available_s), fewest_s)

    def race_s(self, left_s: float) -> float:
        """How much of `left_s` the race may still use."""
        playoff_s = max(PLAYOFF_PROCESSES * self.pair_s / 2, PLAYOFF_SHARE * self.available_s)
        playoff_s = min(playoff_s, self.playoff_s)
        kept_s = min(self.confirmation_s + playoff_s, (1 - RACE_SHARE) * self.available_s)
        kept_s = min(max(kept_s, self.confirmation_s), (1 - LEAST_RACE_SHARE) * self.available_s)
        return left_s - kept_s

    def playoff_processes(self, left_s: float) -> int:
        """How many fresh processes fit before confirmation must start."""
        spare_s = min(left_s - self.confirmation_s, self.playoff_s)
        return int(spare_s / (self.process_s or self.pair_s / 2))

    def budget_for(self, spent_s: float, untried: int, processes: int, pairs: int) -> float:
        """A round figure for a sweep that also does what this one left undone."""
        racing_s = untried * self.entrant_s / RACE_SHARE
        needed_s = ADVICE_MARGIN * (spent_s + racing_s + (processes / 2 + pairs) * self.pair_s)
        step = 10 ** math.floor(math.log10(max(needed_s / 3, 1)))
        return float(step * math.ceil(needed_s / step))
