"""Admits workers and times them. Whatever happens goes into the run."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from cputune.analysis.disturbance import is_unusual
from cputune.engine.calls.long_calls import LongCalls
from cputune.engine.calls.pace import LONG_CALL_S, Pace
from cputune.engine.calls.starter import Starter
from cputune.engine.checks.output_check import OutputCheck
from cputune.engine.workers.contract import Budget, Launcher, Lost, Order, Worker, WorkerFailure
from cputune.engine.workers.failures import record_failure
from cputune.records.entries import Slice, Stage, Timing
from cputune.records.header import BASELINE
from cputune.records.remarks import Remark
from cputune.records.run import Run

# A disturbed slice is taken again up to this often, if that costs at most this share of the time.
REPEATS, REPEAT_SHARE = 2, 0.1


class Bench:
    def __init__(
        self,
        run: Run,
        launcher: Launcher,
        budget: Budget,
        pace: Pace,
        check: OutputCheck,
        seed: int = 0,
        is_clocked: bool = True,
    ) -> None:
        self.run, self.launcher, self.budget, self.pace = run, launcher, budget, pace
        self.starter = Starter(run, launcher, budget, pace, check)
        self.vetting, self.long_calls = self.starter.vetting, LongCalls(run, pace, is_clocked)
        self._disturbed: dict[int, list[float]] = defaultdict(list)
        self._challenger: int | None = None
        """The row that the baseline is being confirmed against."""
        self._baseline_stopped: Lost | None = None
        self.random = random.Random(seed)
        self._heats = max((piece.heat for piece in run.all(Slice)), default=-1)
        self._printed: set[int] = set()
        self._checked_later = {BASELINE}
        self.start_ups: dict[int, list[tuple[float, int]]] = defaultdict(list)
        """By candidate, the start-up time and memory of each of its processes in confirmation."""
        self.after_pair: Callable[[int, Worker, list[Slice]], None] = lambda *_: None
        """Gets a challenger whose confirmation slices are done, before its worker ends."""

    def new_heat(self) -> int:
        self._heats += 1
        return self._heats

    def _lost_after_s(self, index: int, stage: Stage, *, is_first: bool) -> float:
        if stage == "race":
            return self.long_calls.lost_after_s(index, is_first=is_first)
        if index == BASELINE and self._challenger is not None:
            return self.long_calls.baseline_limit_s(self._challenger, is_first=is_first)
        return math.inf

    def _order(self, index: int, stage: Stage) -> Order:
        may_fork = stage == "race" or (stage == "playoff" and self.launcher.imports_are_costly)
        lost_after_s = self._lost_after_s(index, stage, is_first=True)
        return self.starter.order(index)._replace(may_fork=may_fork, lost_after_s=lost_after_s)

    def start(
        self, indices: Sequence[int], stage: Stage, ahead: Sequence[int] = ()
    ) -> dict[int, Worker]:
        """New workers, less those that fail or turn out to be the same as another.

        The rows in `ahead` will be started next, so idle CPUs may set their workers up.
        """
        workers: dict[int, Worker] = {}
        later = [self._order(i, stage) for i in ahead if not self.starter.pending_conversion(i)]
        orders = [self._order(i, stage) for i in indices if self.starter.convert(i, later)]
        for index, started in self.starter.launched(orders, later):
            if isinstance(started, WorkerFailure):
                self.fail(index, started)
                continue
            try:
                is_first = index not in self.vetting.readbacks
                if self.vetting.admit(index, started):
                    if is_first:
                        self._check_early(index, started)
                    workers[index] = started
            except WorkerFailure as failure:
                self.fail(index, failure)
            finally:
                if index not in workers:
                    self.launcher.end([started])
        return workers

    def fail(self, index: int, failure: WorkerFailure) -> None:
        if index == BASELINE and isinstance(failure, Lost):
            self._baseline_stopped = failure
        else:
            record_failure(self.run, index, failure)

    def _record(self, index: int, stage: Stage, heat: int, number: int, timing: Timing) -> Slice:
        timing = replace(timing, items=self.run.candidates[index].items)
        self.run.add(piece := Slice(index, stage, heat, number, timing))
        return piece

    def _timing(self, index: int, worker: Worker, stage: Stage, made: Timing | None) -> Timing:
        """`made` stands for the slice, if it is given."""
        self.budget.check()
        candidate = self.run.candidates[index]
        if made:
            self.pace.call_s[index] = made.call_s
            return made
        spec, started = self.pace.slice_spec(index, candidate, stage), self.budget.now()
        # With a lead-in, a slice has two calls or more.
        calls = 1 if spec.lead_in_s is None else 2
        lost_after_s = calls * self._lost_after_s(index, stage, is_first=False)
        timing = worker.take(spec, self.pace.slice_timeout_s(index, spec), lost_after_s)
        # A command's metric may be in any unit, so it cannot exceed the time that passed.
        took_s = (self.budget.now() - started) * len(candidate.launches)
        busy_s = min(timing.elapsed_s, took_s) if self.pace.warms_up else took_s
        self.pace.call_s[index] = busy_s / timing.calls
        return timing

    def take(
        self,
        index: int,
        worker: Worker,
        stage: Stage,
        heat: int,
        number: int,
        made: Timing | None = None,
    ) -> Slice:
        """One slice, repeated if other programs disturbed it. Raises WorkerFailure.

        `made` is the timing of calls that the worker has made already, to use in place of new ones.
        """
        if not (made or number) and self.long_calls.skips_warm_up(index) and stage != "race":
            made = worker.first_timing
        timing, earlier = self._timing(index, worker, stage, made), self._disturbed[index]
        for _ in range(REPEATS):
            is_cheap = self.round_s([index], stage) < REPEAT_SHARE * self.budget.left
            if not (is_cheap and is_unusual(timing.disturbed, earlier)):
                break
            earlier.append(timing.disturbed)
            self._record(index, "repeated", heat, number, timing)
            timing = self._timing(index, worker, stage, None)
        earlier.append(timing.disturbed)
        return self._record(index, stage, heat, number, timing)

    def round(
        self, workers: dict[int, Worker], stage: Stage, heat: int, number: int
    ) -> list[Slice]:
        """Give each worker one slice, in random order. Those that fail leave `workers`."""
        slices = []
        for index in self.random.sample(list(workers), len(workers)):
            try:
                slices.append(self.take(index, workers[index], stage, heat, number))
            except WorkerFailure as failure:
                self.fail(index, failure)
                self.dismiss(workers, [index])
        return slices

    def fresh_heat(
        self, indices: Sequence[int], stage: Stage, rounds: int, *, is_repeated: bool = False
    ) -> list[Slice]:
        """One new process of each, started in random order. Only those that last count.

        If the heat `is_repeated`, the next one's processes may start early.
        """
        self._challenger = indices[-1] if stage == "confirm" else None
        shuffled = self.random.sample(indices, len(indices))
        workers = self.start(shuffled, stage, indices if is_repeated else ())
        for index, worker in workers.items():
            if stage == "confirm" and worker.ready_s:
                self.start_ups[index].append((worker.ready_s, worker.peak_bytes))
        heat, slices = self.new_heat(), list[Slice]()
        for number in range(rounds if len(workers) > 1 or self._baseline_stopped else 0):
            slices += self.round(workers, stage, heat, number)
            if stopped := self._baseline_stopped:
                at_least = Timing(1, stopped.seconds, stopped.seconds, stopped.seconds)
                slices.append(self._record(BASELINE, stage, heat, number, at_least))
                self.run.note(None, Remark("baseline-stopped"))
                break
        if self._challenger is not None and self._challenger in workers:
            try:
                self.after_pair(self._challenger, workers[self._challenger], slices)
            except WorkerFailure as failure:
                self.fail(self._challenger, failure)
        self.dismiss(workers, workers, is_finalist=True)
        failed, self._baseline_stopped = self.run.failures(), None
        return [piece for piece in slices if piece.candidate not in failed]

    def round_s(self, indices: Iterable[int], stage: Stage) -> float:
        """About how long one round of these candidates takes."""
        specs = {i: self.pace.slice_spec(i, self.run.candidates[i], stage) for i in indices}
        return sum(self.pace.duration_s(index, spec) for index, spec in specs.items())

    def _check_early(self, index: int, worker: Worker) -> None:
        """For `versus` and `check`, in a process whose timings do not enter the verdict.

        A command needs none of this, as all of its timed runs are compared.
        """
        if self.run.header.question != "sweep" and self.pace.warms_up:
            spec = self.pace.slice_spec(index, self.run.candidates[index], "race")
            self.vetting.answers.check_early(index, worker, self.pace.slice_timeout_s(index, spec))

    def _check_later(self, index: int, worker: Worker, is_finalist: bool) -> None:
        """One more long call would cost much of the budget, so only a finalist makes it, once."""
        is_long = self.pace.warms_up and self.pace.call_s.get(index, 0.0) >= LONG_CALL_S
        if index == BASELINE and self._baseline_stopped:
            return
        if is_long and (not is_finalist or index in self._checked_later):
            return
        self._checked_later.add(index)
        try:
            self.vetting.answers.check_later(index, worker, is_brief=not is_finalist)
        except WorkerFailure as failure:
            self.fail(index, failure)

    def dismiss(
        self, workers: dict[int, Worker], indices: Iterable[int], *, is_finalist: bool = False
    ) -> None:
        leaving = {index: workers.pop(index) for index in list(indices)}
        failed = self.run.failures()
        for index, worker in sorted(leaving.items()):  # the baseline first, to learn what varies
            if index not in failed:
                self._check_later(index, worker, is_finalist)
            if worker.printed_bytes and index not in self._printed:
                self._printed.add(index)
                self.run.note(index, Remark("printed", {"total_bytes": worker.printed_bytes}))
        self.launcher.end(leaving.values())
