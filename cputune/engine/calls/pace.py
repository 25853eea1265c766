"""How long slices run, and how long a worker may take before it counts as hung."""

import math
from dataclasses import dataclass, field

from cputune.analysis.limits import TAIL_CALLS
from cputune.errors import InputError
from cputune.hardware.machine import Machine
from cputune.records.entries import Stage
from cputune.records.header import BASELINE, Candidate, Objective
from cputune.records.verdict import MIN_PAIRS
from cputune.settings.launch import most_threads
from cputune.units import duration
from cputune.worker.timing import FEWEST_P99_CALLS, P99_CALLS, SliceSpec

MIN_ROUNDS = 4
# Even when time is short, a worker races for this share of what it cost to start.
RACE_SHARE = 0.15
RACE_SLICE_S = 0.015
FRESH_SLICE_S = 0.02
# A shared machine's speed jumps within tenths of a second, so many rounds beat long slices.
CLEAR_ROUNDS, FRESH_ROUNDS, MAX_FRESH_ROUNDS = 6, 10, 30
# A pair is timed for about this share of what it cost to start, as noise falls with time too.
FRESH_SHARE, MAX_PAIR_S = 1.2, 3.0
# Threads that were just woken take a moment to spread over the CPUs.
LEAD_IN_SHARE = 0.2
# The kernel counts other threads' and processes' CPU time in ticks of up to 10 ms.
CPU_SLICE_S = 0.15
# A cgroup refills its quota once a period, so a shorter slice runs on borrowed time.
QUOTA_PERIODS_PER_SLICE = 4
# Threads that share a CPU take turns over several scheduler ticks. Processes that do so fall
# into their slow steady state only after much longer. For the race, then for confirmation:
CROWDED_THREADS_S = (0.05, 0.25)
CROWDED_PROCESSES_S = (1.0, 2.5)
# The cost of resuming is lost in a call this long, so none is dropped.
LONG_CALL_S = 0.5
CALLS_PER_GAPPED_SLICE = 4
# A p99 sweep should have time for this many slices. One challenger and four pairs take ten.
P99_SLICES, FEWEST_P99_SLICES = 36, 11
# Confirmation may spend this share of the budget on showing that a limit on p99 holds.
TAIL_SHARE = 0.3


@dataclass(slots=True)
class Pace:
    machine: Machine
    budget_s: float
    objective: Objective = "latency"
    gap_s: float = 0.0
    timeout_s: float | None = None
    warms_up: bool = True
    keeps_tail: bool = False
    """Whether there is a limit on the 99th percentile."""
    p99_calls: int = P99_CALLS
    start_s: float = 0.0
    """How long the baseline took to start and make its first call."""
    setup_s: float = 0.0
    """The part of that before the first call."""
    call_s: dict[int, float] = field(default_factory=dict)
    """The latest duration of one call, by candidate."""

    def _call_s(self, index: int) -> float:
        return self.call_s.get(index, self.call_s.get(BASELINE, 0.0)) + self.gap_s

    def _oversubscribed(self, candidate: Candidate) -> bool:
        cpus = {cpu for launch in candidate.launches for cpu in launch.cpus or self.machine.cpus}
        asked = most_threads(candidate.configuration)
        threads = sum(asked or len(launch.cpus or cpus) for launch in candidate.launches)
        return threads > len(cpus)

    def slice_spec(self, index: int, candidate: Candidate, stage: Stage) -> SliceSpec:
        call_s = self._call_s(index)
        seconds = RACE_SLICE_S if stage == "race" else FRESH_SLICE_S
        if self.objective == "cpu":
            seconds = CPU_SLICE_S
        if self.gap_s:
            seconds = max(seconds, min(CALLS_PER_GAPPED_SLICE * call_s, 1.0))
        if self._oversubscribed(candidate):
            crowded_s = CROWDED_PROCESSES_S if len(candidate.launches) > 1 else CROWDED_THREADS_S
            seconds = max(seconds, crowded_s[stage != "race"])
        lead_in_s = LEAD_IN_SHARE * seconds if self.warms_up and call_s < LONG_CALL_S else None
        if self.machine.quota_period_s and self.machine.capacity < len(self.machine.cpus):
            period_s = self.machine.quota_period_s
            seconds = period_s * max(QUOTA_PERIODS_PER_SLICE, math.ceil(seconds / period_s))
            lead_in_s = max(period_s, lead_in_s or 0.0)
        fewest = self.p99_calls if self.objective == "p99" else 1
        return SliceSpec(seconds, fewest, lead_in_s, self.gap_s, self.keeps_tail)

    def duration_s(self, index: int, spec: SliceSpec) -> float:
        """About how long a slice will take."""
        call_s = self._call_s(index)
        lead_in_s = 0.0 if spec.lead_in_s is None else max(spec.lead_in_s, call_s)
        return lead_in_s + max(spec.seconds + call_s / 2, spec.min_calls * call_s)

    def race_rounds(self, slice_s: float, start_s: float) -> int:
        """The fewest that a configuration gets. Long slices average over bursts by themselves."""
        fewest = MIN_ROUNDS if slice_s < LONG_CALL_S else 2 if slice_s < 4 * LONG_CALL_S else 1
        return max(fewest, min(round(RACE_SHARE * start_s / slice_s), MAX_FRESH_ROUNDS))

    def fresh_rounds(self, candidate: Candidate, clear: bool = False, noisy: float = 0.0) -> int:
        """Several rounds cancel drift within a heat. A `clear` difference needs no more.

        After `noisy` rounds, the slices' noise would no longer put the answer in doubt.
        """
        slice_s = self.duration_s(BASELINE, self.slice_spec(BASELINE, candidate, "confirm"))
        fewest = (
            FRESH_ROUNDS if slice_s < 0.04 else 4 if slice_s < 0.15 else 2 if slice_s < 1 else 1
        )
        worth = round(
            min(max(FRESH_SHARE * self.start_s, 2 * slice_s * noisy), MAX_PAIR_S) / (2 * slice_s)
        )
        return min(fewest, CLEAR_ROUNDS) if clear else max(fewest, min(worth, MAX_FRESH_ROUNDS))

    def tail_rounds(self, index: int, candidate: Candidate) -> int:
        """The rounds in which a confirming process makes its share of the calls for a p99 limit."""
        if not self.keeps_tail:
            return 0
        spec, call_s = self.slice_spec(index, candidate, "confirm"), self._call_s(index)
        calls = max(spec.min_calls, math.ceil(spec.seconds / call_s)) * len(candidate.launches)
        most = TAIL_SHARE * self.budget_s / (2 * MIN_PAIRS * self.duration_s(index, spec))
        return min(math.ceil(TAIL_CALLS / MIN_PAIRS / calls), int(most))

    def fit_p99(self) -> None:
        """Choose how many calls a slice takes, once the baseline's are known."""
        call_s = self._call_s(BASELINE)
        fitting = int(self.budget_s / (P99_SLICES * call_s))
        self.p99_calls = min(max(fitting, FEWEST_P99_CALLS), P99_CALLS)
        if (needed_s := FEWEST_P99_SLICES * FEWEST_P99_CALLS * call_s) > self.budget_s:
            raise InputError(
                f"p99 takes at least {FEWEST_P99_CALLS} calls a slice, and one call takes "
                f"{duration(call_s)}; give budget={2 * needed_s:.0f} or more, or use "
                'objective="latency".'
            )

    def start_timeout_s(self) -> float:
        if self.timeout_s is not None or not self.start_s:
            return self.timeout_s or math.inf
        slowest_s = 5 * self.start_s + 20 * self._call_s(BASELINE)
        return max(slowest_s, min(15.0, self.budget_s / 4))

    def slice_timeout_s(self, index: int, spec: SliceSpec) -> float:
        if self.timeout_s is None and index == BASELINE:
            return math.inf
        patience_s = max(20 * self._call_s(BASELINE), min(5.0, self.budget_s / 8))
        slack = 5 if spec.min_calls > 1 else 1  # A fixed count of calls takes a slow row longer.
        return (self.timeout_s or patience_s) + slack * self.duration_s(index, spec)
