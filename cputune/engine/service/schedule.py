"""A service's sweep after its first server: race the layouts, vary the best, play off, confirm."""

from collections.abc import Callable
from contextlib import suppress

from cputune.analysis.capacity import log_capacity
from cputune.analysis.layouts import levels
from cputune.analysis.summarise import unconfirmed_verdict
from cputune.engine.contest import launch_key
from cputune.engine.contract import OutOfTime, Stopped
from cputune.engine.schedule import STOPPED, note_load
from cputune.engine.service import choice
from cputune.engine.service.aims import pair_count
from cputune.engine.service.bench import ServiceBench
from cputune.engine.service.conclusion import Pairs, conclude
from cputune.errors import BaselineError
from cputune.records.entries import Added
from cputune.records.header import BASELINE, Candidate
from cputune.records.progress import Progress, Step
from cputune.records.verdict import MIN_PAIRS, Verdict
from cputune.settings.axes import label
from cputune.units import counted

Propose = Callable[[Candidate], list[Candidate]]
"""Rows to try on top of the best one so far."""

# Shares of the budget: the load on one server in the race, and what confirmation keeps.
RACE_LOAD_SHARE, CONFIRM_SHARE = 1 / 75, 0.55
PLAYOFF_ROUNDS, PLAYOFF_ROWS, PLAYOFF_FACTOR = 2, 3, 2
# Starts vary, and a pair that the deadline cuts short is lost.
START_SLACK, LEAST_LOAD_S = 1.15, 0.3


def race_load_s(budget_s: float) -> float:
    return max(RACE_LOAD_SHARE * budget_s, LEAST_LOAD_S)


class Schedule:
    def __init__(
        self, bench: ServiceBench, proposals: list[Propose], report: Callable[[Progress], None]
    ) -> None:
        self._bench, self._run, self._budget = bench, bench.run, bench.budget
        self._proposals, self._report_to = proposals, report
        self._race_load_s = race_load_s(bench.budget.seconds)
        self._pairs = Pairs(None)

    def _report(self, step: Step, message: str) -> None:
        fraction = min(self._budget.spent / self._budget.seconds, 0.99)
        self._report_to(Progress(step, message, fraction))

    def _starts_s(self, rows: list[int]) -> float:
        return START_SLACK * sum(self._bench.servers.start_s(self._bench.workers(i)) for i in rows)

    def _affords(self, rows: list[int], load_s: float) -> bool:
        """Whether these can be measured with enough time left to confirm the best."""
        if (best := choice.best_challenger(self._run)) is None:
            return True
        pair_s = self._starts_s([BASELINE, best]) + 2 * self._race_load_s
        kept_s = max(CONFIRM_SHARE * self._budget.seconds, MIN_PAIRS * pair_s)
        return self._starts_s(rows) + len(rows) * load_s < self._budget.left - kept_s

    def _race_untried(self) -> None:
        for index in choice.untried(self._run):
            if self._affords([index], self._race_load_s):
                self._report("racing", f"Trying {label(self._run.candidates[index].configuration)}")
                self._bench.measure(index, "race", 0, self._race_load_s)

    def _race(self) -> None:
        run = self._run
        self._report("racing", "Trying each configuration in a server of its own")
        self._race_untried()
        for propose in self._proposals:
            best = choice.leader(run, choice.usable(run)) or BASELINE
            for candidate in propose(run.candidates[best]):
                known = map(launch_key, run.candidates)
                if candidate.launches and launch_key(candidate) not in known:
                    run.add(Added(candidate))
            self._race_untried()

    def _play_off(self) -> None:
        load_s = PLAYOFF_FACTOR * self._race_load_s
        for number in range(PLAYOFF_ROUNDS):
            if (best := choice.best_challenger(self._run)) is None:
                return
            rows = [best, *choice.rivals(self._run, best)][:PLAYOFF_ROWS]
            while rows and not self._affords(rows, load_s):
                rows.pop()
            for index in rows if len(rows) > 1 else ():
                self._report("playoff", f"Playing off the best {len(rows)}, round {number + 1}")
                self._bench.measure(index, "playoff", number, load_s)

    def _confirm(self, chosen: int | None) -> bool:
        """False if `chosen` turned out unusable. The number of pairs is fixed in advance.

        With no challenger, the baseline runs by itself, since its rate is still wanted.
        """
        rows = [BASELINE] if chosen is None else [BASELINE, chosen]
        count = pair_count(self._run, rows, self._budget.left, self._starts_s(rows))
        self._pairs = Pairs(chosen)
        self._report("confirming", f"Confirming in {counted(count, 'pair')} of fresh servers")
        for number in range(count):
            loaded = levels(self._run).keys() & rows
            if not loaded or self._starts_s(rows) > self._budget.left:
                break
            spare_s = self._budget.left / (count - number + 0.1) - self._starts_s(rows)
            load_s, trials = max(spare_s / len(loaded), LEAST_LOAD_S), {}
            for index in rows[::-1] if number % 2 else rows:
                self._report("confirming", f"Confirming, pair {number + 1} of {count}")
                own_s = load_s if index in loaded else LEAST_LOAD_S
                trials[index] = self._bench.measure(index, "confirm", number, own_s)
            if chosen is not None and chosen not in choice.usable(self._run):
                return False
            self._pairs.count += 1
            if chosen is not None and (new := trials[chosen]) and (old := trials[BASELINE]):
                self._pairs.gains.append(log_capacity(new) - log_capacity(old))
        return True

    def verdict(self) -> Verdict:
        run = self._run
        try:
            with suppress(OutOfTime):
                self._race()
                note_load(run, self._budget, self._bench.servers.outside_load)
                self._play_off()
                while not self._confirm(choice.best_challenger(run)):
                    self._pairs = Pairs(None)
        except (Stopped, KeyboardInterrupt):
            return unconfirmed_verdict(run, "unconfirmed", STOPPED)
        except BaselineError as failure:
            return unconfirmed_verdict(run, "inconclusive", f"it was cut short, as {failure.cause}")
        return conclude(self._bench, self._pairs)
