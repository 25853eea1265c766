"""What a sweep does differently when a single call takes a good part of its budget."""

import math
from dataclasses import dataclass, field

from cputune.engine.calls.pace import LONG_CALL_S, Pace
from cputune.records.header import BASELINE
from cputune.records.run import Run

# A job is long if one call takes this many seconds, and this share of the budget.
LONG_JOB_S, LONG_JOB_SHARE = 1.0, 0.01
# A first call that is at most this much slower than the second shows no warm-up.
NO_WARM_UP = 1.1
# A call has lost once it has taken this multiple of the baseline's time, or of the leader's.
BEHIND_BASELINE, BEHIND_LEADER, LEAST_LOST_S = 1.5, 3.0, 2.0
# The first call of a row that runs other code than the baseline gets this share of the budget more.
COMPILING_SHARE = 0.1
# Against a row that is this far ahead, the baseline's call need not run to its end.
FAR_AHEAD, BASELINE_PATIENCE = 1.5, 2.0
# A baseline that is seen to take this multiple of a row's time confirms the gain in two pairs.
ENOUGH_BEHIND = 3.0


@dataclass(slots=True)
class LongCalls:
    run: Run
    pace: Pace
    is_clocked: bool
    """Whether a row's cost is the duration of its call, and not a figure that it reports."""
    baseline_stop_s: float = math.inf
    """When the baseline's calls are stopped in confirmation, if they may be."""
    baseline_was_cut: bool = False
    """Its first call never ended. That may have been warm-up, so only first calls are compared."""
    _without_warm_up: set[int] = field(init=False, default_factory=set)
    _baseline_s: float = field(init=False)

    def __post_init__(self) -> None:
        self._baseline_s = self.pace.call_s[BASELINE]
        if self.is_clocked:  # A resumed sweep knows how long the calls of its earlier rows take.
            for index, (*_, last) in self.run.scored().items():
                self.pace.call_s.setdefault(index, last.timing.call_s)

    def skips_warm_up(self, index: int) -> bool:
        """Whether the row's first call in a new process counts as a slice."""
        return self.baseline_was_cut or index in self._without_warm_up

    @property
    def is_long_job(self) -> bool:
        header, least_s = self.run.header, max(LONG_JOB_S, LONG_JOB_SHARE * self.pace.budget_s)
        is_plain = header.question == "sweep" and header.objective != "p99" and not header.gap_s
        return self.is_clocked and is_plain and self._baseline_s >= least_s

    def compare_first(self, index: int, first_s: float, second_s: float | None) -> None:
        """A row that has made only one call is taken to warm up as the baseline does."""
        if second_s:
            is_steady = first_s <= NO_WARM_UP * second_s
        else:
            is_steady = index == BASELINE or self.skips_warm_up(BASELINE)
        if is_steady:
            self._without_warm_up.add(index)

    def _time_decides(self) -> bool:
        header = self.run.header
        is_plain = header.question == "sweep" and header.objective == "latency"
        has_rules = header.limits or self.pace.timeout_s or self.pace.machine.quota or header.gap_s
        return self.is_clocked and is_plain and not has_rules and self._baseline_s >= LONG_CALL_S

    @property
    def _baseline_item_s(self) -> float:
        return self._baseline_s / self.run.candidates[BASELINE].items

    def _item_s(self, index: int) -> float:
        return self.pace.call_s[index] / self.run.candidates[index].items

    def _leader_item_s(self) -> float:
        timed = self.pace.call_s.keys() - self.run.failures().keys() - {BASELINE}
        return min(map(self._item_s, timed), default=math.inf)

    def _may_stop_baseline(self, challenger: int) -> bool:
        if not (self.is_long_job and self._time_decides() and challenger in self.pace.call_s):
            return False
        return FAR_AHEAD * self._item_s(challenger) < self._baseline_item_s

    def limit_baseline(self, spare_s: float) -> None:
        """An erratic call may overrun its time in the race, but only by what a pair can spare."""
        self.baseline_stop_s = min(BASELINE_PATIENCE * self._baseline_s, self._baseline_s + spare_s)

    def skip_baseline_warm_up(self, challenger: int, pair_s: float) -> None:
        """Time the baseline's first calls, and stop them so that a pair takes about `pair_s`.

        None runs longer than the baseline's call in the race did, so its warm-up cannot inflate the
        gain, and an erratic call cannot use up the budget.
        """
        if self._may_stop_baseline(challenger):
            own_s = self.pace.call_s[challenger]
            calls = 1 if self.skips_warm_up(challenger) else 2
            fitting_s = pair_s - calls * own_s - 2 * self.pace.setup_s
            self.baseline_stop_s = min(self._baseline_s, max(fitting_s, ENOUGH_BEHIND * own_s))
            self._without_warm_up.add(BASELINE)

    def lost_after_s(self, index: int, *, is_first: bool) -> float:
        """In the race, how long a challenger's call may take."""
        candidate = self.run.candidates[index]
        if index == BASELINE or len(candidate.launches) > 1 or not self._time_decides():
            return math.inf
        # Against a baseline that was cut, only a row that is far ahead can be confirmed.
        behind = 1 / FAR_AHEAD if self.baseline_was_cut else BEHIND_BASELINE
        item_s = min(behind * self._baseline_item_s, BEHIND_LEADER * self._leader_item_s())
        # A first call may do what the baseline's did, and start child processes of its own.
        warm_up_s = max(self.pace.start_s - self._baseline_s, 0.0) + self.pace.setup_s
        is_other_code = candidate.origin == "named" and candidate.launches[0].options
        if is_other_code or candidate.conversion:  # It may compile something.
            warm_up_s += COMPILING_SHARE * self.pace.budget_s
        return max(item_s * candidate.items, LEAST_LOST_S) + (warm_up_s if is_first else 0.0)

    def baseline_limit_s(self, challenger: int, *, is_first: bool) -> float:
        """In confirmation, when the baseline's call is stopped and counted as having ended."""
        is_timed = not is_first or self.skips_warm_up(BASELINE)
        if is_timed and self._may_stop_baseline(challenger):
            return self.baseline_stop_s
        return math.inf
