"""The race: one process of each configuration, in short slices and shuffled rounds."""

from statistics import fmean

from cputune.analysis.costs import process_costs
from cputune.engine.calls.admission import Admission
from cputune.engine.calls.experiment import CallExperiment
from cputune.engine.calls.pace import MIN_ROUNDS
from cputune.engine.selection import policy
from cputune.engine.workers.contract import Worker, WorkerFailure
from cputune.records.entries import Failure, HeatEnded, Slice
from cputune.records.header import BASELINE
from cputune.records.run import Run

FIRST_JUDGED, MAX_ROUNDS = 2, 10
CARRIED = 2
"""How many leaders stay on to meet the next heat."""
# Once a row gains, a conversion that nobody asked for may take at most this share of the budget.
CONVERSION_SHARE = 0.25


def _unraced(run: Run) -> list[int]:
    """The rows still to race. After a resume, that includes any that failed or were cut short."""
    heats = run.heats("race")
    ended = [heats.get(entry.heat, []) for entry in run.all(HeatEnded)]
    raced = {piece.candidate for heat in ended for piece in heat}
    done = raced - {failure.candidate for failure in run.all(Failure)} | run.failures().keys()
    return [index for index in run.challengers() if index not in done]


class Race:
    def __init__(self, experiment: CallExperiment, baseline: Worker) -> None:
        self._experiment, self._bench = experiment, experiment.bench
        self._workers = {BASELINE: baseline}
        self._admission = Admission(experiment, _unraced(experiment.run))
        self._plan()

    def run(self) -> None:
        bench = self._bench
        while indices := self._admission.next_heat(self._affordable()):
            self._start(indices)
            self._heat()
        if not bench.run.heats("race"):  # with nobody to race, the baseline is still timed
            bench.round(self._workers, "race", bench.new_heat(), 0)
            self._experiment.refit()
        bench.dismiss(self._workers, self._workers)

    def _plan(self) -> None:
        """A near tie is not worth confirming if that leaves rows untried which would all fit."""
        experiment, waiting = self._experiment, self._admission.waiting
        self._shares = experiment.time_shares()
        untried_s = (len(waiting) + len(self._admission.later)) * self._shares.entrant_s
        fits = 0 < untried_s < experiment.budget.left
        self._keeps_reserve = experiment.leader() is not None or not fits
        self._bench.launcher.expect(self._admission.upcoming())

    @property
    def _spare_s(self) -> float:
        """The time that the later stages do not need."""
        return self._shares.race_s(self._bench.budget.left)

    @property
    def _left_s(self) -> float:
        return self._spare_s if self._keeps_reserve else self._bench.budget.left

    def _affordable(self) -> int:
        self._plan()
        staying_s = self._fewest_rounds() * self._bench.round_s(self._workers, "race")
        return int((self._left_s - staying_s) / self._shares.entrant_s)

    def _fewest_rounds(self) -> int:
        slice_s = self._bench.round_s([BASELINE], "race")
        return self._bench.pace.race_rounds(slice_s, fmean(self._experiment.starts_s))

    def _fitting(self, indices: list[int]) -> list[int]:
        """The first few that can start together, within the memory."""
        batch, room = [], self._bench.launcher.room()
        for index in indices[: self._bench.launcher.width]:
            room -= len(self._bench.run.candidates[index].launches)
            if room < 0:
                break
            batch.append(index)
        return batch

    def _has_time_for(self, index: int) -> bool:
        """A slow conversion that nobody asked for must not crowd out everything else."""
        bench, conversion = self._bench, self._bench.starter.pending_conversion(index)
        if not conversion or bench.run.candidates[index].origin == "named":
            return True
        share = 1.0 if self._experiment.leader() is None else CONVERSION_SHARE
        most_s = share * bench.budget.seconds
        if conversion.seconds < min(self._spare_s if self._leaders() else self._left_s, most_s):
            return True
        reason = f"converting for {conversion.name} takes about {conversion.seconds:.0f} s"
        bench.fail(index, WorkerFailure("not-run", f"{reason}; name it, or raise budget="))
        self._admission.waiting.remove(index)
        return False

    def _start(self, indices: list[int]) -> None:
        """Start as many of `indices` as memory and time allow, and at least one."""
        bench, fresh = self._bench, 0
        bench.launcher.expect(self._admission.upcoming(indices))
        while indices := [index for index in indices if self._has_time_for(index)]:
            batch = self._fitting(indices)
            if not batch and not fresh and len(self._workers) > 1:
                bench.dismiss(self._workers, self._leaders()[-1:])
                continue
            rounds_s = self._fewest_rounds() * bench.round_s(self._workers, "race")
            if fresh and (not batch or self._left_s < rounds_s):
                return
            instances = len(bench.run.candidates[indices[0]].launches)
            if not batch and instances > 1:
                reason = f"{instances} instances do not fit in half of the free memory"
                failure = WorkerFailure("not-run", f"{reason}, or in the limit on open files")
                bench.fail(indices[0], failure)
                batch = indices[:1]
            else:
                batch = batch or indices[:1]
                fresh += self._start_together(batch, indices[len(batch) :][: len(batch)])
            for index in batch:
                self._admission.waiting.remove(index)
            indices = indices[len(batch) :]

    def _start_together(self, batch: list[int], ahead: list[int]) -> int:
        bench = self._bench
        self._experiment.report("starting", f"Starting workers; {self._so_far()}", self._fraction())
        began = bench.budget.now() - bench.starter.converting_s
        started = bench.start(batch, "race", ahead)
        if not any(index in batch for index in bench.run.failures()):  # a hang is no usual cost
            took_s = bench.budget.now() - bench.starter.converting_s - began
            self._experiment.starts_s += [took_s / len(batch)] * len(batch)
        self._workers |= started
        return len(started)

    def _leaders(self) -> list[int]:
        standings = self._experiment.standings
        live = [index for index in self._workers if index != BASELINE and index in standings]
        return sorted(live, key=lambda i: (i in self._experiment.broken, -standings[i].gain))

    def _heat(self) -> None:
        bench, workers = self._bench, self._workers
        heat, slices, fewest = bench.new_heat(), list[Slice](), self._fewest_rounds()
        newcomers = workers.keys() - {BASELINE, *self._leaders()}
        if not newcomers and not bench.run.all(Failure):
            return
        for number in range(fewest if self._experiment.is_refining else max(MAX_ROUNDS, fewest)):
            # Rounds beyond the fewest must not take the time of those who are still waiting.
            waiting_s = len(self._admission.waiting) * self._shares.entrant_s
            left_s = self._left_s if number < fewest else self._spare_s - waiting_s
            if len(workers) == 1 or (number and left_s < 0):
                break
            slices += bench.round(workers, "race", heat, number)
            message = f"Round {number + 1} with {len(workers)} workers; {self._so_far()}"
            self._experiment.report("racing", message, self._fraction())
            if number + 1 >= min(FIRST_JUDGED, fewest):
                costs = process_costs(slices, bench.run.header.objective)
                losers, settled = policy.judge_round(costs, workers)
                bench.dismiss(workers, losers)
                enough = min(MIN_ROUNDS, fewest) if len(workers) == 2 else fewest
                if settled and number + 1 >= enough:
                    break
        bench.run.add(HeatEnded(heat))
        self._experiment.refit()
        bench.dismiss(workers, workers.keys() - {BASELINE, *self._leaders()[:CARRIED]})

    def _started(self) -> tuple[int, int]:
        total = sum(bool(candidate.launches) for candidate in self._bench.run.candidates[1:])
        return total - len(self._admission.waiting), total

    def _so_far(self) -> str:
        return "{} of {} configurations started".format(*self._started())

    def _fraction(self) -> float:
        started, total = self._started()
        return 0.45 * started / max(total, 1)
