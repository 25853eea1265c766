"""The race of a long job: one row after another, with one or two calls each."""

from cputune.engine.calls.experiment import CallExperiment
from cputune.engine.calls.race import Race
from cputune.engine.workers.contract import Worker, WorkerFailure
from cputune.records.entries import HeatEnded
from cputune.records.header import BASELINE
from cputune.records.verdict import FEWEST_PAIRS
from cputune.units import duration

PROMISING = 3
"""This many rows are tried even if that leaves no time to confirm one of them."""
TELLING_SETUPS = 4
"""A first call is enough to judge a row by if it takes as long as this many set-ups."""


class LongRace(Race):
    def run(self) -> None:
        self._tried = 0
        self._announce()
        self._time(BASELINE)
        while indices := self._admission.next_heat(self._affordable()):
            self._start(indices[:1])
            if indices[0] in self._workers:
                self._time(indices[0])
            self._tried += 1

    def _least_s(self) -> float:
        """What a row costs if it makes only its first call."""
        return self._bench.pace.start_s

    def _affordable(self) -> int:
        self._plan()
        promising = min(PROMISING - self._tried, int(self._bench.budget.left / self._least_s()))
        return max(int(self._left_s / self._shares.entrant_s), promising)

    def _announce(self) -> None:
        experiment, shares = self._experiment, self._shares
        rows, budget = len(self._admission.waiting) + len(experiment.later), experiment.budget
        if (fitting := max(self._affordable(), 0)) >= rows:
            return
        pace = self._bench.pace
        left_s = budget.left - min(fitting, PROMISING) * self._least_s()
        can_confirm = left_s > FEWEST_PAIRS * (pace.setup_s + pace.call_s[BASELINE])
        confirms = "a large gain" if can_confirm else "only a very large gain"
        over = "over " if self._bench.long_calls.baseline_was_cut else ""
        needed_s = shares.budget_for(budget.spent, rows, 0, 0)
        experiment.report(
            "planning",
            f"One call takes {over}{duration(pace.call_s[BASELINE])}, so this budget can try "
            f"about {fitting} of {rows} configurations, the likeliest first, and confirm "
            f"{confirms}; budget={needed_s:.0f} would do it all",
        )

    def _time(self, index: int) -> None:
        """One slice: the row's second call if there is time for one, and else its first."""
        bench, worker = self._bench, self._workers[index]
        first, heat = worker.first_timing, bench.new_heat()
        waiting = max(min(PROMISING - self._tried - 1, len(self._admission.waiting)), 0)
        has_time = first and bench.budget.left - first.elapsed_s > waiting * self._least_s()
        # A row may warm up where the baseline does not, but hardly for longer than a set-up takes.
        is_telling = bench.long_calls.skips_warm_up(BASELINE) and (
            bench.pace.call_s[BASELINE] > TELLING_SETUPS * bench.pace.setup_s
        )
        needs_second = bench.pace.warms_up and has_time and not is_telling
        made = worker.watched or (None if needs_second else first)
        if bench.long_calls.baseline_was_cut:
            made = first
        try:
            timing = bench.take(index, worker, "race", heat, 0, made).timing
            if first and bench.pace.warms_up:
                second_s = None if made is first else timing.call_s
                bench.long_calls.compare_first(index, first.elapsed_s, second_s)
        except WorkerFailure as failure:
            bench.fail(index, failure)
        bench.dismiss(self._workers, [index])
        bench.run.add(HeatEnded(heat))
        self._experiment.refit()
        if not self._admission.waiting:  # Otherwise the next row's start is reported at once.
            self._experiment.report("racing", f"Timed; {self._so_far()}", self._fraction())


def race_for(experiment: CallExperiment, baseline: Worker) -> Race:
    kind = LongRace if experiment.bench.long_calls.is_long_job else Race
    return kind(experiment, baseline)
